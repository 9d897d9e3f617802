# Shared by the scripts, which each install what they need. Source it from the repository's root.

# Runs a command as root.
as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs those of the named Debian or Ubuntu packages that are missing.
need_packages() {
    local package missing=()
    if ! command -v apt-get >/dev/null; then
        echo "no apt-get here; assuming the equivalents of: $*" >&2
        return
    fi
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    if [ ${#missing[@]} -gt 0 ]; then
        echo "installing ${missing[*]}" >&2
        as_root apt-get update -qq >&2
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
    fi
}

# Installs the programs that the tests drive through real mounts.
need_test_packages() {
    need_packages gcc libc6-dev fuse3 curl git ripgrep vim rsync sqlite3 lmdb-utils jq \
        perl attr acl util-linux bsdutils procps bindfs strace
}

# Installs PyPI packages into an environment under target/, and puts it on the PATH.
need_python_packages() {
    local environment=$PWD/target/python
    need_packages python3-venv
    [ -x "$environment/bin/pip" ] || python3 -m venv "$environment"
    "$environment/bin/pip" install --quiet --disable-pip-version-check "$@" >&2
    PATH=$environment/bin:$PATH
}

# Builds the optimised binary, and puts it on the PATH.
need_workfs() {
    need_packages gcc libc6-dev fuse3
    cargo build --release --locked
    PATH=$(realpath "${CARGO_TARGET_DIR:-target}")/release:$PATH
}
