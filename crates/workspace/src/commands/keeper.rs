//! One command's gatekeeper. It passes each question on, and remembers what was denied.

use std::{
    collections::BTreeSet,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::timeout;
use turnhouse_egress::{Denial, Gatekeeper, Pass, Wanted};
use turnhouse_gate::trust::HostPort;
use turnhouse_process::{Control, Paused};

use crate::{
    call::CallIds,
    session::{Oversight, WantedHost},
};

/// An answer that takes longer is being waited for from the user.
const PROMPT_ANSWER: Duration = Duration::from_millis(250);
const MAX_DENIALS: usize = 32;

/// What the sandbox has denied a command since its output was last read.
#[derive(Default)]
pub(super) struct Denials(Mutex<Vec<String>>);

pub(super) struct CommandGatekeeper {
    pub(super) oversight: Arc<dyn Oversight>,
    pub(super) ids: CallIds,
    pub(super) registries: BTreeSet<HostPort>,
    pub(super) denials: Arc<Denials>,
    /// None for a command with a terminal, whose shell would take a stop for the user's Ctrl-Z.
    pub(super) control: Option<Control>,
    /// Shared by the connections that are waiting.
    pub(super) pause: Mutex<Weak<Paused>>,
}

impl Denials {
    pub(super) fn add(&self, what: String) {
        let mut all = self.0.lock();
        if all.len() < MAX_DENIALS && !all.contains(&what) {
            all.push(what);
        }
    }

    pub(super) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }
}

impl CommandGatekeeper {
    /// Otherwise the command would give up, and try again, while the user is still reading.
    fn pause(&self) -> Option<Arc<Paused>> {
        let mut shared = self.pause.lock();
        let pause = shared.upgrade().or_else(|| Some(self.control.as_ref()?.pause().into()))?;
        *shared = Arc::downgrade(&pause);
        Some(pause)
    }
}

impl Gatekeeper for CommandGatekeeper {
    fn admit(&self, Wanted { to, is_private }: Wanted) -> BoxFuture<'_, Result<Pass, Denial>> {
        let others =
            self.registries.iter().filter(|other| self.registries.contains(&to) && **other != to);
        let wanted =
            WantedHost { ids: self.ids.clone(), also: others.cloned().collect(), to, is_private };
        Box::pin(async move {
            let mut answer = pin!(self.oversight.admit(wanted));
            let answer = match timeout(PROMPT_ANSWER, &mut answer).await {
                Ok(answer) => answer,
                Err(_) => {
                    let _paused = self.pause();
                    answer.await
                }
            };
            answer
                .inspect_err(|Denial(what)| self.denials.add(what.clone()))
                .map_err(|what| Denial(format!("the sandbox denied {what}")))
        })
    }
}
