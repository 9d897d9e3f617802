//! `indexes/ask/`, and embedding in a mount.

use crate::common::{Sandbox, fuse_available};
use crate::fixture::when_mounted;

#[test]
fn a_question_sees_a_write_and_may_hold_slashes() {
    when_mounted(
        r###"
        cd "$ROOT"
        echo 'The ci/cd runner needs a new battery.' > memory/runner.md
        test "$(head -1 'indexes/ask/what does the ci/cd runner need?.md')" = "## $PWD/memory/runner.md:1"
        test "$(wc -c < 'indexes/ask/the workspace plans budget:200.md')" -le 800
        test "$(jq -r .path 'indexes/ask/batteries.jsonl')" = memory/runner.md
        test "$(cat 'indexes/ask/kubernetes.md')" = 'Not found anywhere: kubernetes.'
        test "$(jq .meaning indexes/status.json)" = null
        for probe in HEAD .git package.json node_modules/x.js '*.md'; do
            test ! -e "indexes/ask/$probe"
        done
        test -z "$(ls indexes/ask)"
        "###,
    );
}

#[test]
fn a_mount_embeds_by_itself_and_notices_the_model_come_and_go() {
    let Some(sandbox) = Sandbox::with_model().filter(|_| fuse_available()) else {
        return;
    };
    sandbox.write("notes/a.md", "Tomatoes need water every morning.");
    let script = r#"
        embedded() { until [ "$(jq -c .meaning m/indexes/status.json)" = "$1" ]; do sleep 0.05; done; }
        mv .data away
        workfs mount notes m
        embedded null
        mv away .data
        embedded '{"passages":1,"embedded":1}'
        echo 'Maria bought a red Toyota.' > m/b.md
        answer='m/indexes/ask/which vehicle was purchased.jsonl'
        cat "$answer"
        embedded '{"passages":2,"embedded":2}'
        test "$(jq -rs '.[0].path' "$answer")" = b.md
        workfs model remove
        embedded null
        test ! -s "$answer"
        workfs unmount m
    "#;
    sandbox.sh(script).ok();
}
