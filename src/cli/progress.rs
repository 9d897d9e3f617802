//! Progress bars. They go to stderr, and only when that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar that counts bytes and estimates the time left.
pub fn bytes(doing: &'static str) -> ProgressBar {
    bar(doing, "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")
}

/// A bar that counts files.
pub fn files(doing: &'static str) -> ProgressBar {
    bar(doing, "{msg} {wide_bar} {human_pos}/{human_len} files")
}

/// A bar that counts passages from `done` on, and estimates the time left.
pub fn passages(doing: &'static str, done: u64) -> ProgressBar {
    let template = "{msg} {wide_bar} {human_pos}/{human_len} passages, {eta} left";
    let bar = bar(doing, template).with_position(done);
    bar.reset_eta();
    bar
}

fn bar(doing: &'static str, template: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    ProgressBar::new(0)
        .with_style(style)
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear)
}
