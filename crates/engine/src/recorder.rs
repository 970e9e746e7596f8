//! How a turn's events reach its session.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;
use turnhouse_home::Durability;
use turnhouse_protocol::{Content, EventKind};

use crate::{
    halt::Halt,
    journal::Journal,
    ledger::{Closing, Ledger},
};

/// Tells the user something about the extension with this id.
pub(crate) type Notify = dyn Fn(&str, String) + Send + Sync;

/// Writes a turn's events to its journal, and owns the ledger that is kept from them. The ledger
/// sees every event, so it can close the turn however that ends.
pub struct Recorder {
    journal: Arc<dyn Journal>,
    ledger: Mutex<Ledger>,
    notify: Box<Notify>,
}

impl Recorder {
    pub(crate) fn new(journal: Arc<dyn Journal>) -> Self {
        Self { notify: once_each(journal.clone()), journal, ledger: Mutex::default() }
    }

    pub fn journal(&self) -> &Arc<dyn Journal> {
        &self.journal
    }

    /// Adds an event to the turn's step. The gate commits that before it gives any permit.
    pub fn record(&self, event: EventKind) {
        self.ledger.lock().observe(&event);
        self.journal.record(event);
    }

    /// Waits until the step is stored, before something that needs no permit depends on it.
    pub async fn commit(&self) -> Result<(), Halt> {
        Ok(self.journal.commit(Durability::Written).await?)
    }

    /// Shows each message once a turn, however many rounds give it.
    pub fn notice(&self, extension: &str, message: String) {
        (self.notify)(extension, message);
    }

    pub(crate) fn notifier(&self) -> &Notify {
        &*self.notify
    }

    /// The message that answers the last reply's calls, and then has `prompts`.
    pub(crate) fn results(&self, prompts: &[Content]) -> Option<EventKind> {
        self.ledger.lock().results(prompts)
    }

    /// The text of the turn's result. It is that of the last reply, unless it is set after that.
    pub(crate) fn text(&self) -> String {
        self.ledger.lock().ending.text.clone()
    }

    pub fn set_text(&self, text: String) {
        self.ledger.lock().ending.text = text;
    }

    /// Sets the structured output of the turn's result.
    pub fn set_output(&self, output: Option<Value>) {
        self.ledger.lock().ending.output = output;
    }

    pub(crate) fn close(self, outcome: Result<(), Halt>) -> Closing {
        self.ledger.into_inner().close(outcome)
    }
}

fn once_each(journal: Arc<dyn Journal>) -> Box<Notify> {
    let shown = Mutex::new(HashSet::new());
    Box::new(move |extension, message| {
        if shown.lock().insert(message.clone()) {
            journal.show(EventKind::notice(extension, message));
        }
    })
}
