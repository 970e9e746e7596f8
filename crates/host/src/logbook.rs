//! What an extension wrote outside the protocol. It stays in memory, since it may quote a prompt.

use std::{
    collections::VecDeque,
    fmt::Display,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use turnhouse_home::text;
use turnhouse_process::{Tail, sandbox::looks_like_denial};

const KEPT_BYTES: usize = 64 * 1024;
const NOTE_BYTES: usize = 1024;
const STRAY_LINES_A_SECOND: u32 = 20;
const MAX_SECRETS: usize = 64;
pub(crate) const NEW_GRANT: &str = "starting under a new grant";
const DENIED: &str = "the sandbox denied";

pub(crate) struct Logbook(Mutex<Pages>);

struct Pages {
    log: Tail,
    stray: Option<String>,
    /// When this second of stray lines began, and how many it has had.
    stray_rate: (Instant, u32),
    secrets: VecDeque<String>,
}

impl Logbook {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Pages {
            log: Tail::new(KEPT_BYTES),
            stray: None,
            stray_rate: (Instant::now(), 0),
            secrets: VecDeque::new(),
        }))
    }

    pub(crate) fn stderr(&self, bytes: &[u8]) {
        self.0.lock().log.push(bytes);
    }

    pub(crate) fn note(&self, note: impl Display) {
        self.0.lock().note(note);
    }

    pub(crate) fn denied(&self, what: &str) {
        self.note(format_args!("{DENIED} {what}"));
    }

    pub(crate) fn stray(&self, line: &[u8]) {
        let mut pages = self.0.lock();
        if pages.stray_rate.0.elapsed() > Duration::from_secs(1) {
            pages.stray_rate = (Instant::now(), 0);
        }
        pages.stray_rate.1 += 1;
        if pages.stray_rate.1 <= STRAY_LINES_A_SECOND {
            let line = String::from_utf8_lossy(&line[..line.len().min(NOTE_BYTES)]).into_owned();
            pages.note(format_args!("skipped on stdout: {line}"));
            pages.stray = Some(line);
        } else if pages.stray_rate.1 == STRAY_LINES_A_SECOND + 1 {
            pages.note("more is being skipped on stdout than is shown");
        }
    }

    /// From now on, this is blanked out of whatever the extension writes.
    pub(crate) fn hide(&self, secret: &str) {
        let secrets = &mut self.0.lock().secrets;
        secrets.retain(|known| known != secret);
        secrets.extend((!secret.is_empty()).then(|| secret.to_owned()));
        secrets.drain(..secrets.len().saturating_sub(MAX_SECRETS));
    }

    pub(crate) fn redacted(&self, text: String) -> String {
        self.0.lock().secrets.iter().fold(text, |text, secret| text.replace(secret, "[key]"))
    }

    pub(crate) fn text(&self) -> String {
        let log = self.0.lock().log.after(0);
        self.redacted(log)
    }

    pub(crate) fn stray_sample(&self) -> Option<String> {
        let sample = self.0.lock().stray.clone();
        sample.map(|sample| self.redacted(sample))
    }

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

impl Pages {
    fn note(&mut self, note: impl Display) {
        let new_line = if self.log.is_in_mid_line() { "\n" } else { "" };
        let note = note.to_string();
        let line = format!(
            "{new_line}[turnhouse {:.3}] {}\n",
            jiff::Timestamp::now(),
            text::cut(&note, NOTE_BYTES + 64)
        );
        self.log.push(line.as_bytes());
    }
}
