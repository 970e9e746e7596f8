//! Decides what a session's commands get beyond their sandbox. It is always in the daemon, beside the gate.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use turnhouse_egress::{Denial, Pass};
use turnhouse_gate::{
    Dialer, Gate,
    trust::{HostPort, Network},
};

use super::widening::Widening;
use crate::call::CallIds;

const NO_APPROVER: &str = "no_approver";
const MAX_ANSWERS: usize = 1024;

/// The overseer, as a command reaches it: directly, or over a node's link.
pub(crate) trait Oversight: Send + Sync {
    /// A denial reads as the end of "the sandbox denied".
    fn admit(&self, wanted: WantedHost) -> BoxFuture<'_, Result<Pass, Denial>>;

    /// Whether the command may run again with this device.
    fn open(&self, ids: CallIds, device: PathBuf) -> BoxFuture<'_, bool>;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct WantedHost {
    /// Of the call that started the command.
    pub(crate) ids: CallIds,
    pub(crate) to: HostPort,
    pub(crate) is_private: bool,
    /// To be proposed with it.
    pub(crate) also: Vec<HostPort>,
}

/// What the user has allowed for the session, as far as it shapes the next command's sandbox.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Granted {
    pub(crate) devices: Vec<PathBuf>,
    pub(crate) has_hosts: bool,
}

/// The `covers` of each answer that holds for the whole session.
pub type Consents = watch::Receiver<HashSet<String>>;

/// For a running call to put to the user. Dropping it means that there is nobody to ask.
pub struct Question {
    pub widening: Widening,
    pub answer: oneshot::Sender<Verdict>,
}

#[derive(Clone)]
pub struct Verdict {
    pub is_allowed: bool,
    /// Who decided, for the audit log.
    pub by: String,
}

/// A running call's offer to ask the user, for any of the session's commands.
pub type Attendance = mpsc::Receiver<Question>;

pub struct Overseer {
    gate: Arc<Gate>,
    state: Mutex<State>,
}

/// A call that runs or attends a command.
struct Attendant {
    ids: CallIds,
    questions: mpsc::Sender<Question>,
    /// It has one question open at a time, and the answer may settle the next.
    asking: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// Both are as the latest call had them.
    network: Network,
    consents: Option<Consents>,
    attendants: Vec<Arc<Attendant>>,
    /// What the user has said for one command, so that its retries are not asked about.
    answered: HashMap<(CallIds, HostPort), Verdict>,
}

impl Overseer {
    pub(super) fn new(gate: Arc<Gate>) -> Self {
        Self { gate, state: Mutex::default() }
    }

    /// With no call attending, as between turns, a host that is not allowed yet is denied.
    pub(crate) fn attend(
        &self,
        ids: &CallIds,
        network: &Network,
        consents: Consents,
    ) -> (Attendance, Granted) {
        let (questions, attendance) = mpsc::channel(1);
        let state = &mut *self.state.lock();
        state.network = network.clone();
        state.consents = Some(consents);
        state.attendants.retain(|attendant| !attendant.questions.is_closed());
        // Forgetting an answer only means asking again.
        if state.answered.len() > MAX_ANSWERS {
            state.answered.clear();
        }
        state.attendants.push(Arc::new(Attendant {
            ids: ids.clone(),
            questions,
            asking: Default::default(),
        }));
        let mut granted = Granted::default();
        for widening in state.widenings() {
            match widening {
                Widening::Hosts(_) => granted.has_hosts = true,
                Widening::Device(device) => granted.devices.push(device),
            }
        }
        (attendance, granted)
    }

    async fn decide(&self, wanted: &WantedHost) -> Verdict {
        let hosts = Vec::from_iter([&wanted.to].into_iter().chain(&wanted.also).cloned());
        loop {
            if let Some(verdict) = self.state.lock().known(wanted) {
                return verdict;
            }
            let Some(attendant) = self.attendant_for(&wanted.ids) else { break };
            let _asking = attendant.asking.lock().await;
            if let Some(verdict) = self.state.lock().known(wanted) {
                return verdict;
            }
            match attendant.ask(Widening::Hosts(hosts.clone())).await {
                Some(verdict) => {
                    let answers =
                        hosts.into_iter().map(|host| ((wanted.ids.clone(), host), verdict.clone()));
                    self.state.lock().answered.extend(answers);
                    return verdict;
                }
                // Its call has ended, and another may be running.
                None if attendant.questions.is_closed() => {}
                None => break,
            }
        }
        Verdict { is_allowed: false, by: NO_APPROVER.into() }
    }

    /// The command's own call, whose time then stands still, or else the latest.
    fn attendant_for(&self, ids: &CallIds) -> Option<Arc<Attendant>> {
        let state = self.state.lock();
        let open = state.attendants.iter().filter(|it| !it.questions.is_closed());
        open.max_by_key(|it| it.ids == *ids).cloned()
    }
}

impl Attendant {
    async fn ask(&self, widening: Widening) -> Option<Verdict> {
        let (answer, answered) = oneshot::channel();
        self.questions.send(Question { widening, answer }).await.ok()?;
        answered.await.ok()
    }
}

impl State {
    fn widenings(&self) -> Vec<Widening> {
        let consents = self.consents.iter().map(watch::Receiver::borrow);
        consents
            .flat_map(|all| {
                Vec::from_iter(all.iter().filter_map(|covers| Widening::covered_by(covers)))
            })
            .collect()
    }

    /// None if the user has to be asked.
    fn known(&self, WantedHost { ids, to, is_private, .. }: &WantedHost) -> Option<Verdict> {
        let allowed = |by: &str| Some(Verdict { is_allowed: true, by: by.into() });
        let has_it = |widening| matches!(widening, Widening::Hosts(hosts) if Network::from_iter(hosts.clone()).allows(to, *is_private));
        if self.network.allows(to, *is_private) {
            allowed("settings")
        } else if self.widenings().into_iter().any(has_it) {
            allowed("allow_session")
        } else {
            self.answered.get(&(ids.clone(), to.clone())).cloned()
        }
    }
}

impl Oversight for Overseer {
    fn admit(&self, mut wanted: WantedHost) -> BoxFuture<'_, Result<Pass, Denial>> {
        Box::pin(async move {
            let CallIds { session_id, turn_id, call_id, .. } = wanted.ids.clone();
            let dialer = Dialer::Command { session_id, turn_id, call_id };
            let to = wanted.to.clone();
            let denial = |why: &str| Denial(format!("a connection to {to} ({why})"));
            // First, so that the user is not asked about what the policy forbids.
            if let Err(refusal) = self.gate.check_host(&to) {
                self.gate.deny_egress(&dialer, &to, &refusal.code().to_string()).await;
                return Err(denial(&refusal.to_string()));
            }
            wanted.also.retain(|host| self.gate.check_host(host).is_ok());
            let Verdict { is_allowed, by } = self.decide(&wanted).await;
            if is_allowed {
                let permit = self.gate.admit_egress(&dialer, &to, &by).await;
                return permit.map(Pass::from).map_err(|refusal| denial(&refusal.to_string()));
            }
            self.gate.deny_egress(&dialer, &to, &by).await;
            Err(denial(match &*by {
                NO_APPROVER => "there was nobody to ask; `--allow-host` allows one for a session",
                "timeout" => "nobody answered in time",
                "call_ended" | "turn_ended" => "the call ended before the user answered",
                _ => "the user did not allow it",
            }))
        })
    }

    fn open(&self, ids: CallIds, device: PathBuf) -> BoxFuture<'_, bool> {
        Box::pin(async move {
            let Some(widening) = Widening::device(device) else { return false };
            let Some(attendant) = self.attendant_for(&ids) else { return false };
            let _asking = attendant.asking.lock().await;
            attendant.ask(widening).await.is_some_and(|verdict| verdict.is_allowed)
        })
    }
}
