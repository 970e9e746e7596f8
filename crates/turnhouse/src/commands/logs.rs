//! `logs` reads the daemon's files, so it also works when the daemon does not.

use std::{fs, path::Path, time::Duration};

use clap::Args;
use serde_json::json;
use turnhouse_home::Home;

use crate::{failure::Failure, ui::terminal};

pub(super) const FOLLOW_EVERY: Duration = Duration::from_millis(200);

#[derive(Args)]
pub(crate) struct TailArgs {
    /// How many
    #[arg(short = 'n', long, default_value_t = 20)]
    pub(super) lines: usize,
    /// Go on printing them as they are written
    #[arg(short, long)]
    pub(super) follow: bool,
}

pub(crate) async fn run(
    home: &Home,
    TailArgs { lines: count, follow }: TailArgs,
    json: bool,
) -> Result<(), Failure> {
    let (path, older) = (home.daemon_log(), home.daemon_log().with_added_extension("1"));
    let print = |line: &str| terminal::report(json, &json!({"line": line}), line);
    let mut seen = whole_lines(&path);
    let recent = whole_lines(&older) + &seen;
    let lines: Vec<_> = recent.lines().collect();
    lines[lines.len().saturating_sub(count)..].iter().try_for_each(|line| print(line))?;
    if !follow {
        return Ok(());
    }
    loop {
        tokio::time::sleep(FOLLOW_EVERY).await;
        if fs::metadata(&path).is_ok_and(|meta| meta.len() == seen.len() as u64) {
            continue;
        }
        let now = whole_lines(&path);
        let new = match now.strip_prefix(&seen) {
            Some(new) => new.to_owned(),
            None => whole_lines(&older).strip_prefix(&seen).unwrap_or_default().to_owned() + &now,
        };
        new.lines().try_for_each(print)?;
        seen = now;
    }
}

fn whole_lines(path: &Path) -> String {
    let mut text = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    text.truncate(text.rfind('\n').map_or(0, |at| at + 1));
    text
}
