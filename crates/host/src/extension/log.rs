//! What an extension wrote outside the protocol. It stays in memory, since it may quote a prompt.

use std::{
    collections::VecDeque,
    fmt::Display,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use turnhouse_home::text;
use turnhouse_process::{Tail, sandbox::looks_like_denial};

use crate::secrets;

const KEPT_BYTES: usize = 64 * 1024;
const NOTE_BYTES: usize = 1024;
const STRAY_LINES_A_SECOND: u32 = 20;
const MAX_SECRETS: usize = 64;
/// The note that marks where a new grant took effect.
pub(crate) const NEW_GRANT: &str = "starting under a new grant";
const DENIED: &str = "the sandbox denied";

/// The end of an extension's stderr, with the host's notes among it. Text is redacted as it is read
/// out, so a secret that is learned late is still hidden.
pub(crate) struct ExtensionLog(Mutex<Contents>);

struct Contents {
    text: Tail,
    /// The latest line on stdout that was not a message.
    stray: Option<String>,
    /// Why the proxy last failed to connect it, until an error has said so.
    connection_failure: Option<String>,
    /// When the current second of stray lines began.
    stray_window: Instant,
    strays_in_window: u32,
    /// Oldest first.
    secrets: VecDeque<String>,
}

impl ExtensionLog {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Contents {
            text: Tail::new(KEPT_BYTES),
            stray: None,
            connection_failure: None,
            stray_window: Instant::now(),
            strays_in_window: 0,
            secrets: VecDeque::new(),
        }))
    }

    pub(crate) fn stderr(&self, bytes: &[u8]) {
        self.0.lock().text.push(bytes);
    }

    pub(crate) fn note(&self, note: impl Display) {
        self.0.lock().note(note);
    }

    /// Notes something that the sandbox denied.
    pub(crate) fn denied(&self, what: &str) {
        self.note(format_args!("{DENIED} {what}"));
    }

    pub(crate) fn connection_failed(&self, why: &str) {
        let mut contents = self.0.lock();
        contents.note(why);
        contents.connection_failure = Some(why.to_owned());
    }

    /// Adds the cause to an error of the extension's, which saw only the proxy's status.
    pub(crate) fn with_connection_failure(&self, error: String) -> String {
        match self.0.lock().connection_failure.take() {
            Some(why) => format!("{error}\nIts latest failed connection: {why}"),
            None => error,
        }
    }

    /// Notes a line on stdout that was not a message, up to a rate.
    pub(crate) fn stray(&self, line: &[u8]) {
        let mut contents = self.0.lock();
        if contents.stray_window.elapsed() > Duration::from_secs(1) {
            contents.stray_window = Instant::now();
            contents.strays_in_window = 0;
        }
        contents.strays_in_window += 1;
        if contents.strays_in_window <= STRAY_LINES_A_SECOND {
            let line = String::from_utf8_lossy(&line[..line.len().min(NOTE_BYTES)]).into_owned();
            contents.note(format_args!("skipped on stdout: {line}"));
            contents.stray = Some(line);
        } else if contents.strays_in_window == STRAY_LINES_A_SECOND + 1 {
            contents.note("more is being skipped on stdout than is shown");
        }
    }

    /// From now on, `secret` is redacted from whatever the extension has written.
    pub(crate) fn add_secret(&self, secret: &str) {
        let secrets = &mut self.0.lock().secrets;
        secrets.retain(|known| known != secret);
        if !secret.is_empty() {
            secrets.push_back(secret.to_owned());
        }
        secrets.drain(..secrets.len().saturating_sub(MAX_SECRETS));
    }

    pub(crate) fn redacted(&self, text: String) -> String {
        self.0.lock().secrets.iter().fold(text, |text, secret| secrets::redact(&text, secret))
    }

    pub(crate) fn text(&self) -> String {
        let log = self.0.lock().text.after(0);
        self.redacted(log)
    }

    pub(crate) fn stray_sample(&self) -> Option<String> {
        let sample = self.0.lock().stray.clone();
        sample.map(|sample| self.redacted(sample))
    }

    /// The latest line under the current grant that looks like a denial by the sandbox.
    pub(crate) fn denial(&self) -> Option<String> {
        let is_denial = |line: &&str| line.contains(DENIED) || looks_like_denial(line);
        let log = self.text();
        // A wider grant may have mended whatever came before it.
        let since_grant = log.rsplit(NEW_GRANT).next().unwrap_or(&log);
        since_grant
            .lines()
            .rfind(is_denial)
            .map(|line| text::cut(line.trim(), NOTE_BYTES).to_owned())
    }
}

impl Contents {
    fn note(&mut self, note: impl Display) {
        let new_line = if self.text.is_in_mid_line() { "\n" } else { "" };
        let note = note.to_string();
        let line = format!(
            "{new_line}[turnhouse {:.3}] {}\n",
            jiff::Timestamp::now(),
            text::cut(&note, NOTE_BYTES + 64)
        );
        self.text.push(line.as_bytes());
    }
}
