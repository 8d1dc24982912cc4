//! The line at the bottom of a terminal that shows that a start or a call is under way.

use std::{sync::Mutex, time::Duration};

use indicatif::{ProgressBar, ProgressStyle};
use mcplane::protocol::Progress;
use mcplane_runtime::task::lock;

/// What takes less than this shows nothing.
const SLOW: Duration = Duration::from_millis(500);

struct Line {
    bar: Option<ProgressBar>,
    /// The servers that are slow to start.
    starting: Vec<String>,
}

static LINE: Mutex<Line> = Mutex::new(Line { bar: None, starting: Vec::new() });

fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("it is valid");
    ProgressBar::new(1000).with_style(style.progress_chars("=> "))
}

fn flat(text: &str) -> String {
    mcplane_core::json::one_line(text.trim())
}

/// Shows a server's report on a call.
pub fn show(report: Progress) {
    let template = if report.total.is_some() {
        "[{bar:30}] {percent}% {wide_msg}"
    } else {
        "{spinner} {wide_msg}"
    };
    let mut line = lock(&LINE);
    let bar = line.bar.get_or_insert_with(|| bar(template));
    bar.set_position(report.total.map_or(0.0, |total| report.progress / total * 1000.0) as u64);
    bar.set_message(flat(&report.message.unwrap_or_default()));
}

pub fn clear() {
    lock(&LINE).bar.take().inspect(|bar| bar.finish_and_clear());
}

/// Takes the line away while `print` writes.
pub fn suspend<T>(print: impl FnOnce() -> T) -> T {
    let bar = lock(&LINE).bar.clone();
    match bar {
        Some(bar) => bar.suspend(print),
        None => print(),
    }
}

/// Shows the last thing that a slow server has printed, such as what it is building.
pub fn show_output(text: impl Fn() -> String) {
    let line = lock(&LINE);
    if let Some(bar) = &line.bar
        && line.starting.len() == 1
    {
        bar.set_message(flat(&text()));
    }
}

fn change_starting(change: impl FnOnce(&mut Vec<String>)) {
    let mut line = lock(&LINE);
    change(&mut line.starting);
    let prefix = match &line.starting[..] {
        [] => return drop(line.bar.take().inspect(|bar| bar.finish_and_clear())),
        [one] => format!("Starting {one:.40}"),
        all => format!("Starting {} servers", all.len()),
    };
    let bar = line.bar.get_or_insert_with(|| bar("{spinner} {prefix} ({elapsed}) {wide_msg}"));
    bar.set_prefix(prefix);
    bar.enable_steady_tick(Duration::from_millis(100));
}

/// Awaits `start`, and says that `what` is starting if that is slow.
pub async fn starting<T>(what: &str, start: impl Future<Output = T>) -> T {
    struct Shown(String);

    impl Drop for Shown {
        fn drop(&mut self) {
            change_starting(|all| all.retain(|it| *it != self.0));
        }
    }

    let mut start = Box::pin(start);
    if let Ok(outcome) = tokio::time::timeout(SLOW, &mut start).await {
        return outcome;
    }
    let shown = Shown(flat(what));
    change_starting(|all| all.push(shown.0.clone()));
    start.await
}
