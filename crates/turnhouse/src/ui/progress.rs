//! A provider's progress, such as a download: a bar on a terminal, and otherwise a line a task.

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

use super::terminal;

const TEMPLATE: &str = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}";
const TASK_CHARS: usize = 72;

/// Dropping this clears the bar.
pub(crate) struct Progress {
    task: String,
    bar: ProgressBar,
}

impl Progress {
    pub(crate) fn show(shown: &mut Option<Self>, task: &str, done: u64, total: u64) {
        shown.take_if(|shown| shown.task != task);
        shown.get_or_insert_with(|| Self::start(task, total)).bar.set_position(done);
    }

    fn start(task: &str, total: u64) -> Self {
        let label = terminal::one_line(task, TASK_CHARS);
        let style = ProgressStyle::with_template(TEMPLATE);
        let bar = ProgressBar::new(total)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_finish(ProgressFinish::AndClear);
        if bar.is_hidden() {
            terminal::note(format!("{label} ({})", HumanBytes(total)));
        }
        Self { task: task.to_owned(), bar: bar.with_message(label) }
    }
}
