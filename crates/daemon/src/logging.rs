//! The daemon's log. It never holds a conversation, a tool's input or a key.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    sync::Mutex,
};

use tracing::Level;
use tracing_subscriber::{Registry, filter::Targets, fmt::format::FmtSpan, prelude::*, reload};
use turnhouse_home::{Home, files};

use crate::config::{DaemonSection, LogLevel};

const OLD_FILES: u32 = 3;

pub(crate) struct Logging {
    filter: reload::Handle<Targets, Registry>,
}

impl Logging {
    /// Takes over the process's tracing events, and its panics.
    pub(crate) fn start(home: &Home, config: &DaemonSection) -> Self {
        let rotate_bytes = config.log_rotate_bytes.get();
        let file = RotatingFile { path: home.daemon_log(), open: None, rotate_bytes };
        let lines = tracing_subscriber::fmt::layer()
            .log_internal_errors(false)
            // Each span gives a line with its duration as it ends. All spans are at the debug level.
            .with_span_events(FmtSpan::CLOSE)
            .with_writer(Mutex::new(file));
        let (filter, handle) = reload::Layer::new(only_ours(config.log_level));
        tracing_subscriber::registry().with(filter).with(lines).init();
        // A panic's message may quote a conversation.
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!(at = panic.location().map(ToString::to_string), "panicked");
        }));
        Self { filter: handle }
    }

    pub(crate) fn set_level(&self, level: LogLevel) {
        // It fails only if the subscriber has been dropped, and the global one never is.
        let _ = self.filter.reload(only_ours(level));
    }
}

/// Libraries log the requests that pass through them, so they are left out at every level.
fn only_ours(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    Targets::new().with_target("turnhouse", level)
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
