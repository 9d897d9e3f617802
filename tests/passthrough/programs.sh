#!/usr/bin/env bash
# Runs real programs in the directory MOUNT, and checks what they leave. NATIVE is room on a disk.
#
#   programs.sh MOUNT NATIVE
set -Eeuo pipefail
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
mount=$(realpath "$1")
native=$(realpath "$2")

try_git() {
    export GIT_{AUTHOR,COMMITTER}_NAME=test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.com
    git init -q "$native/origin"
    for commit in 1 2 3; do
        mkdir "$native/origin/dir$commit"
        for file in {1..100}; do seq "$((commit * file))" | tee "$native/origin/$file" >"$native/origin/dir$commit/$file"; done
        git -C "$native/origin" add .
        git -C "$native/origin" commit -qm "$commit"
    done
    git clone -q --no-local "$native/origin" .
    git checkout -q HEAD~2
    [[ ! -e dir3 && $(wc -l <./100) == 100 ]]
    git checkout -q -
    git gc -q --aggressive --prune=now
    git fsck --full --strict
    [[ -z $(git status --porcelain) ]]
    diff -r --exclude .git . "$native/origin"
}

try_cargo() {
    cargo init -q --name hello --vcs none
    [[ $(cargo run -q --offline) == 'Hello, world!' ]]
    sed -i s/world/mount/ src/main.rs
    [[ $(cargo run -q --offline) == 'Hello, mount!' ]]
    cargo build -v --offline 2>&1 | grep Fresh
}

try_rsync() {
    local from=$native/tree
    mkdir -p "$from/dir"
    seq 100000 >"$from/dir/file"
    ln "$from/dir/file" "$from/hard"
    ln -s dir/file "$from/soft"
    mkfifo "$from/fifo"
    setfattr -n user.note -v kept "$from/hard"
    setfacl -m u:daemon:r "$from/hard"
    setfacl -dm u:daemon:rwx "$from/dir"
    touch -d '2001-02-03 04:05:06.789' "$from/hard"
    rsync -aHAX "$from/" .
    [[ -z $(rsync -aHAX --checksum --dry-run --itemize-changes "$from/" .) ]]
    [[ hard -ef dir/file ]]
    touch dir/heir
    getfacl dir/heir | grep user:daemon
}

try_vim() {
    for way in yes no auto yes,breakhardlink auto,breaksymlink; do
        echo old >note
        chmod 640 note
        # Vim makes no backups under /tmp unless it is told to.
        vim -Nes -u NONE -i NONE -c "set backup backupskip= backupcopy=$way" -c s/old/new/ -c wq note
        [[ $(cat note note~; stat -c %a note) == $'new\nold\n640' ]]
    done
}

try_sed() {
    seq 1000 >numbers
    sed -i.bak /0/d numbers
    [[ $(wc -l <numbers) == 819 && $(wc -l <numbers.bak) == 1000 ]]
}

try_sqlite() {
    local writers=()
    sqlite3 db 'pragma journal_mode = wal; create table rows (writer, n)'
    for writer in 1 2; do
        seq -f "insert into rows values ($writer, %g);" 300 | sqlite3 -bail -cmd '.timeout 60000' db &
        writers+=($!)
    done
    for writer in "${writers[@]}"; do wait "$writer"; done
    [[ $(sqlite3 db 'pragma integrity_check; select count(*) from rows') == $'ok\n600' ]]
}

try_tail() {
    echo 0 >log
    coproc tail -f log
    for expected in {0..20}; do
        read -r -t 20 -u "${COPROC[0]}" line
        [[ $line == "$expected" ]]
        echo "$((expected + 1))" >>log
    done
    kill "$COPROC_PID"
}

for program in git cargo rsync vim sed sqlite tail; do
    mkdir "$mount/$program"
    cd "$mount/$program"
    "try_$program" >&2
    printf '%s ' "$program"
done
