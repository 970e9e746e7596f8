//! What a server sends of its own accord: progress, and word that its tools have changed.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rmcp::{
    ClientHandler, Peer, RoleClient,
    model::{
        ClientConfig, Implementation, ProgressNotificationParam, ProgressToken, ProtocolVersion,
        SubscriptionFilter,
    },
    service::NotificationContext,
};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use turnhouse_sdk::{Error, Registry};

use crate::{listing, selection::Selection};

/// How long a call's result waits for the new tools, and a start for its subscription.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(5);
/// A server that announces a change with every listing is not listed without pause.
const BETWEEN_LISTINGS: Duration = Duration::from_millis(100);
const LISTING_TIMEOUT: Duration = Duration::from_secs(60);

/// Receives the server's notifications. It routes progress to calls, and has the tools listed again
/// when they change.
#[derive(Default)]
pub(crate) struct Listener {
    /// Where to send the progress of each call in flight.
    pub(crate) progress: Mutex<HashMap<ProgressToken, mpsc::Sender<String>>>,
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
        let filter = SubscriptionFilter::builder().tools_list_changed().build();
        let Ok(Ok(mut changes)) = timeout(UPDATE_TIMEOUT, server.listen(filter)).await else {
            return eprintln!("the server will not say when its tools change");
        };
        let listener = self.clone();
        tokio::spawn(async move {
            while let Ok(Some(_)) = changes.next().await {
                listener.announced.send_modify(|count| *count += 1);
            }
        });
    }

    /// Lists the tools again after each announcement, and gives them to the host. It runs for ever.
    pub(crate) async fn keep_current(
        self: Arc<Self>,
        server: Peer<RoleClient>,
        selection: Selection,
        host: Registry,
    ) {
        let mut announced = self.announced.subscribe();
        let mut seen = 0;
        while let Ok(count) = announced.wait_for(|count| *count > seen).await.map(|count| *count) {
            let passed_on = async {
                let listed = timeout(LISTING_TIMEOUT, listing::tools(&server)).await;
                host.replace_tools(selection.apply(listed.map_err(Error::new)??)).await
            };
            if let Err(error) = passed_on.await {
                eprintln!("the server's tools changed, but the old ones stay on offer: {error}");
            }
            seen = count;
            self.passed_on.send_replace(count);
            sleep(BETWEEN_LISTINGS).await;
        }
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
        config
    }

    async fn on_progress(
        &self,
        report: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        let ProgressNotificationParam { progress_token, progress, total, message, .. } = report;
        let count = total.map_or(progress.to_string(), |total| format!("{progress}/{total}"));
        if let Some(call) = self.progress.lock().get(&progress_token) {
            let _ = call.try_send(message.map_or(count.clone(), |text| format!("{count} {text}")));
        }
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.announced.send_modify(|count| *count += 1);
    }
}
