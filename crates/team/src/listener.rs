//! PostgreSQL's notifications. They only shorten a wait: one can be lost, so whoever listens also polls.

use std::{convert::Infallible, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::{sync::watch, time::sleep};
use tokio_postgres::AsyncMessage;

use crate::database::Database;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Notifications that come within this time of one that was sent are sent as one.
const COALESCED: Duration = Duration::from_millis(20);

impl Database {
    /// Changes at each notification, and whenever some may have been missed. It has a connection of its own, for as
    /// long as the receiver is kept.
    pub fn listen(&self, channel: &'static str) -> watch::Receiver<()> {
        let (sender, receiver) = watch::channel(());
        let database = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = sender.closed() => {}
                never = database.keep_listening(channel, &sender) => match never {},
            }
        });
        receiver
    }

    /// Each change of the sender is notified. That is apart from the statement with the news, since PostgreSQL lets
    /// only one transaction that notifies commit at a time.
    pub fn announcer(&self, channel: &'static str) -> watch::Sender<()> {
        let (sender, mut receiver) = watch::channel(());
        let database = self.clone();
        tokio::spawn(async move {
            while receiver.changed().await.is_ok() {
                database.notify(channel).await;
                sleep(COALESCED).await;
            }
        });
        sender
    }

    pub async fn notify(&self, channel: &str) {
        let sql = "SELECT pg_notify($1, ''), set_config('synchronous_commit', 'off', true)";
        let _ = self.execute(sql, &[&channel]).await;
    }

    async fn keep_listening(&self, channel: &str, sender: &watch::Sender<()>) -> Infallible {
        loop {
            if let Ok((client, mut connection)) =
                self.shared.address.config.connect(self.shared.tls.clone()).await
            {
                let subscribed = async {
                    client
                        .batch_execute(&format!("LISTEN {channel}"))
                        .await
                        .map(|()| sender.send_replace(()))
                };
                let heard = async {
                    let mut messages = stream::poll_fn(|context| connection.poll_message(context));
                    while let Some(Ok(message)) = messages.next().await {
                        if let AsyncMessage::Notification(_) = message {
                            sender.send_replace(());
                        }
                    }
                    drop(connection);
                };
                let _ = tokio::join!(subscribed, heard);
            }
            sleep(RETRY_AFTER).await;
        }
    }
}
