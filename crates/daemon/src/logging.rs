use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    sync::Mutex,
};

use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};
use turnhouse_home::{Home, files};

const OLD_FILES: u32 = 3;

pub(crate) fn start(home: &Home, rotate_bytes: usize) {
    let file = RotatingFile { path: home.daemon_log(), open: None, rotate_bytes };
    let lines =
        tracing_subscriber::fmt::layer().log_internal_errors(false).with_writer(Mutex::new(file));
    // Libraries log the requests that pass through them.
    let only_ours = Targets::new().with_target("turnhouse", Level::INFO);
    tracing_subscriber::registry().with(lines).with(only_ours).init();
    // A panic's message may quote a conversation.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(at = panic.location().map(ToString::to_string), "panicked");
    }));
}

/// Rotates by size, and outlasts a full disk: a line that cannot be written is lost, no more.
struct RotatingFile {
    path: PathBuf,
    open: Option<File>,
    rotate_bytes: usize,
}

impl RotatingFile {
    fn rotate(&self) {
        let numbered = |number| match number {
            0 => self.path.clone(),
            _ => self.path.with_added_extension(number.to_string()),
        };
        for number in (0..OLD_FILES).rev() {
            let _ = fs::rename(numbered(number), numbered(number + 1));
        }
    }
}

impl Write for RotatingFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut file = self.open.take().map_or_else(|| files::open_to_append(&self.path), Ok)?;
        let length = file.metadata()?.len();
        if length > 0 && length + line.len() as u64 > self.rotate_bytes as u64 {
            self.rotate();
            file = files::open_to_append(&self.path)?;
        }
        self.open.insert(file).write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
