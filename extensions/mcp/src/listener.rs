//! What a server sends of its own accord: progress, questions, and word that its tools have changed.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rmcp::{
    ClientHandler, ErrorData, Peer, RoleClient,
    model::{
        ClientConfig, ElicitRequestParams, ElicitResult, Implementation, ProgressNotificationParam,
        ProgressToken, ProtocolVersion, SubscriptionFilter,
    },
    service::{NotificationContext, RequestContext},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{sleep, timeout},
};

/// How long a call's result waits for the new tools, and a start for its subscription.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(5);
/// A server that announces a change with every listing is not listed without pause.
const BETWEEN_LISTINGS: Duration = Duration::from_millis(100);
/// The pause before a stream that has ended is opened again. It doubles while those keep ending.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// What the server has for a call in flight.
pub(crate) enum Report {
    Progress(String),
    /// The params of an `elicitation/create`, and where its result goes.
    Question(Value, oneshot::Sender<Value>),
}

pub(crate) struct Watcher {
    pub(crate) session: String,
    pub(crate) reporter: mpsc::Sender<Report>,
}

/// Receives the server's notifications. It routes progress and questions to calls, and counts the changes to
/// its tools.
#[derive(Default)]
pub(crate) struct Listener {
    pub(crate) calls: Mutex<HashMap<ProgressToken, Watcher>>,
    /// How many changes to its tools the server has announced.
    announced: watch::Sender<u64>,
    /// How many of those changes the host has been told of.
    passed_on: watch::Sender<u64>,
}

impl Listener {
    /// In the newest revision, changes are announced only to a client that asks.
    pub(crate) async fn subscribe(self: &Arc<Self>, server: &Peer<RoleClient>) {
        let must_ask = server.peer_info().is_some_and(|info| {
            let tools = info.capabilities.tools.as_ref();
            !info.protocol_version.has_initialize()
                && tools.is_some_and(|tools| tools.list_changed == Some(true))
        });
        if !must_ask {
            return;
        }
        let listen = async |server: &Peer<RoleClient>| {
            let filter = SubscriptionFilter::builder().tools_list_changed().build();
            timeout(UPDATE_TIMEOUT, server.listen(filter)).await.ok()?.ok()
        };
        let Some(first) = listen(server).await else {
            return eprintln!("the server will not say when its tools change");
        };
        let (listener, server) = (self.clone(), server.clone());
        tokio::spawn(async move {
            let mut changes = Some(first);
            let mut pause = FIRST_PAUSE;
            loop {
                while let Some(open) = &mut changes
                    && let Ok(Some(_)) = open.next().await
                {
                    pause = FIRST_PAUSE;
                    listener.announce();
                }
                // A proxy or a restart ends the stream, and the tools may change before the next is open.
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
                changes = listen(&server).await.inspect(|_| listener.announce());
            }
        });
    }

    fn announce(&self) {
        self.announced.send_modify(|count| *count += 1);
    }

    /// A question names no call, so it is asked only if all that are in flight are of one session.
    fn only_asker(&self) -> Option<mpsc::Sender<Report>> {
        let calls = self.calls.lock();
        let any = calls.values().next()?;
        calls.values().all(|other| other.session == any.session).then(|| any.reporter.clone())
    }

    /// Waits for an announcement after the `seen` ones, and gives how many there have been.
    pub(crate) async fn next_change(&self, seen: u64) -> u64 {
        self.announced
            .subscribe()
            .wait_for(|count| *count > seen)
            .await
            .map_or(seen, |count| *count)
    }

    /// The host has been told of so many.
    pub(crate) async fn passed_on(&self, count: u64) {
        self.passed_on.send_replace(count);
        sleep(BETWEEN_LISTINGS).await;
    }

    /// Waits until the host knows of every change that has been announced so far.
    pub(crate) async fn settled(&self) {
        // The announcement is read before the result, but handled in a task of its own.
        tokio::task::yield_now().await;
        let due = *self.announced.borrow();
        let mut passed_on = self.passed_on.subscribe();
        let _ = timeout(UPDATE_TIMEOUT, passed_on.wait_for(|count| *count >= due)).await;
    }
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        config.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        config.client_info = Implementation::new("turnhouse", env!("CARGO_PKG_VERSION"));
        config.capabilities.elicitation =
            Deserialize::deserialize(json!({"form": {}, "url": {}})).ok();
        config
    }

    async fn create_elicitation(
        &self,
        params: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let (reply, said) = oneshot::channel();
        match self.only_asker() {
            Some(call) => drop(call.send(Report::Question(json!(params), reply)).await),
            None => {
                eprintln!(
                    "its question was not asked, since it is not known which session that is for"
                );
                drop(reply);
            }
        }
        let said = said.await.unwrap_or(json!({"action": "cancel"}));
        ElicitResult::deserialize(said)
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    async fn on_progress(
        &self,
        report: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        let ProgressNotificationParam { progress_token, progress, total, message, .. } = report;
        let count = total.map_or(progress.to_string(), |total| format!("{progress}/{total}"));
        if let Some(call) = self.calls.lock().get(&progress_token) {
            let text = message.map_or(count.clone(), |text| format!("{count} {text}"));
            let _ = call.reporter.try_send(Report::Progress(text));
        }
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.announce();
    }
}
