//! What all extensions of one host share.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use turnhouse_egress::KeyRelay;
use turnhouse_gate::Gate;
use turnhouse_home::Home;
use turnhouse_protocol::api::Environment;

use crate::{
    discovery::Discovery,
    settings::{LiveSettings, Settings},
};

/// What it takes to start and supervise a process, which goes on after the call that asked for it.
pub(crate) struct Context {
    pub(crate) home: Home,
    pub(crate) gate: Arc<Gate>,
    pub(crate) discovery: Discovery,
    pub(crate) settings: LiveSettings,
    /// The variables for clients that bring none.
    pub(crate) environment: Environment,
    pub(crate) key_relay: KeyRelay,
    /// The supervisors' tasks, and the task that owns each process.
    pub(crate) tasks: TaskTracker,
    /// Canceled when the host stops.
    pub(crate) stopping: CancellationToken,
}

impl Context {
    pub(crate) fn new(
        home: Home,
        gate: Arc<Gate>,
        bundled: &'static [&'static str],
        settings: Settings,
        environment: Environment,
    ) -> Self {
        let settings = Arc::new(ArcSwap::from_pointee(settings));
        Self {
            discovery: Discovery::new(home.clone(), bundled, settings.clone()),
            home,
            gate,
            settings,
            environment,
            key_relay: KeyRelay::default(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        }
    }

    /// Stops every sidecar, and returns when all have ended.
    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
