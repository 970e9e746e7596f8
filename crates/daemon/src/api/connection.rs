//! One client's connection: lines in, replies and events out.

use std::sync::Arc;

use interprocess::local_socket::tokio::Stream;
use jsonrpsee::{
    core::server::{BoundedSubscriptions, ConnectionId, MethodSink, Methods},
    types::Id,
};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::{
    io::AsyncWriteExt,
    sync::{Semaphore, mpsc},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use turnhouse_rpc::{ByteBudget, Frame, FrameReader, Framing};

use super::{
    caller::Caller,
    error::ApiError,
    router::{Router, error_reply},
};
use crate::{config::DaemonSection, socket::Client};

/// What waits here has left the relay's bounded queue, and can be neither merged nor dropped.
const SINK_MESSAGES: usize = 2;
/// Past this, a client that reads no replies is not read from either.
const UNREAD_REPLY_BYTES: u32 = 1024 * 1024;
const MAX_OPEN_REQUESTS: usize = 16_384;

struct Connection {
    router: Arc<Router>,
    pid: Option<u32>,
    requests: TaskTracker,
    unread_replies: ByteBudget,
    finished: CancellationToken,
    gone: CancellationToken,
}

/// Serves the client until it leaves. Once `closing` is canceled, it only sends what is owed.
pub(super) fn serve(
    client: Client,
    id: usize,
    methods: Methods,
    limits: &DaemonSection,
    closing: CancellationToken,
) -> impl Future<Output = ()> + use<> {
    let (sender, outgoing) = mpsc::channel(SINK_MESSAGES);
    let router = Router {
        methods,
        connection: ConnectionId(id),
        sink: MethodSink::new(sender),
        subscriptions: BoundedSubscriptions::new(limits.max_subscriptions),
        max_batch_bytes: limits.max_frame_bytes.0,
    };
    let connection = Connection {
        router: Arc::new(router),
        pid: client.pid,
        requests: TaskTracker::new(),
        unread_replies: ByteBudget::new(UNREAD_REPLY_BYTES),
        finished: CancellationToken::new(),
        gone: CancellationToken::new(),
    };
    let max_line_bytes = limits.max_frame_bytes.0;

    async move {
        let input_ended = CancellationToken::new();
        let gone = connection.gone.clone();
        let read = async {
            closing.run_until_cancelled(connection.read(&client.stream, max_line_bytes)).await;
            input_ended.cancel();
            connection.finish().await;
        };
        let write = async {
            let _ = write(&client.stream, outgoing, &input_ended).await;
            gone.cancel();
        };
        tokio::join!(read, write);
    }
}

/// Tells a client that there is no room for it.
pub(super) async fn turn_away(Client { mut stream, .. }: Client) {
    let line = format!("{}\n", error_reply(Id::Null, ApiError::Busy("connections")));
    let _ = stream.write_all(line.as_bytes()).await;
}

impl Connection {
    async fn read(&self, reader: &Stream, max_line_bytes: usize) {
        let mut lines = FrameReader::new(reader, Framing::Lines, max_line_bytes);
        let read_permit = Arc::new(Semaphore::new(1));
        let reply_permit = Arc::new(Semaphore::new(1));
        while let Ok(held) = read_permit.clone().acquire_owned().await {
            let line = match lines.next().await {
                Ok(Some(Frame::Message(line) | Frame::Stray(line))) => Ok(line),
                Ok(Some(Frame::Oversized)) => Err(ApiError::TooLong(max_line_bytes)),
                Ok(None) | Err(_) => return,
            };
            let caller = Caller {
                pid: self.pid,
                finished: self.finished.clone(),
                gone: self.gone.clone(),
                permit: Arc::new(Mutex::new(Some(held))),
                reply_permit: reply_permit.clone(),
            };
            let overloaded = self.requests.len() >= MAX_OPEN_REQUESTS;
            let router = self.router.clone();
            let unread_replies = self.unread_replies.clone();
            // A task of its own is never dropped half way, so a request takes effect whole.
            self.requests.spawn(async move {
                let reply = match line {
                    Ok(line) => router.answer(line, &caller, overloaded).await,
                    Err(error) => Some(error_reply(Id::Null, error)),
                };
                let _room =
                    unread_replies.take(reply.as_ref().map_or(0, |reply| reply.get().len())).await;
                caller.release();
                if let Some(reply) = reply {
                    let _ = router.sink.send(reply).await;
                }
            });
        }
    }

    /// A client may close its side and still wait for replies, as `echo … | socat` does.
    async fn finish(self) {
        self.requests.close();
        self.requests.wait().await;
        self.finished.cancel();
    }
}

/// Ends when every sender is gone, or the client is.
async fn write(
    mut writer: &Stream,
    mut outgoing: mpsc::Receiver<Box<RawValue>>,
    input_ended: &CancellationToken,
) -> std::io::Result<()> {
    let mut probed = false;
    loop {
        tokio::select! {
            message = outgoing.recv() => {
                let Some(message) = message else { return Ok(()) };
                let mut line = String::from(Box::<str>::from(message));
                line.reserve_exact(1);
                line.push('\n');
                writer.write_all(line.as_bytes()).await?;
            }
            () = input_ended.cancelled(), if !probed => {
                // An empty write fails if the client has closed both of its sides.
                probed = writer.write(&[]).await? == 0;
            }
        }
    }
}
