//! One client's connection: lines in, replies and events out.

use std::sync::Arc;

use interprocess::local_socket::tokio::Stream;
use jsonrpsee::{
    core::server::{BoundedSubscriptions, ConnectionId, MethodSink},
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
    ApiError, Server,
    caller::Caller,
    request::{Router, refusal},
};
use crate::socket::Client;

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

pub(super) fn serve(
    server: &Server,
    client: Client,
    id: usize,
) -> impl Future<Output = ()> + use<> {
    let limits = &server.sessions.config().daemon;
    let (sender, outgoing) = mpsc::channel(SINK_MESSAGES);
    let router = Router {
        methods: server.methods.clone(),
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
    let (closing, max_line_bytes) = (server.closing.clone(), limits.max_frame_bytes.0);

    async move {
        let (input_ended, gone) = (CancellationToken::new(), connection.gone.clone());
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

pub(super) async fn turn_away(Client { mut stream, .. }: Client) {
    let line = format!("{}\n", refusal(Id::Null, ApiError::Busy("connections")));
    let _ = stream.write_all(line.as_bytes()).await;
}

impl Connection {
    async fn read(&self, reader: &Stream, max_line_bytes: usize) {
        let mut lines = FrameReader::new(reader, Framing::Lines, max_line_bytes);
        let (floor, way_back) = (Arc::new(Semaphore::new(1)), Arc::new(Semaphore::new(1)));
        while let Ok(held) = floor.clone().acquire_owned().await {
            let line = match lines.next().await {
                Ok(Some(Frame::Message(line) | Frame::Stray(line))) => Ok(line),
                Ok(Some(Frame::Oversized)) => Err(ApiError::TooLong(max_line_bytes)),
                Ok(None) | Err(_) => return,
            };
            let caller = Caller {
                pid: self.pid,
                finished: self.finished.clone(),
                gone: self.gone.clone(),
                floor: Arc::new(Mutex::new(Some(held))),
                way_back: way_back.clone(),
            };
            let overloaded = self.requests.len() >= MAX_OPEN_REQUESTS;
            let (router, unread_replies) = (self.router.clone(), self.unread_replies.clone());
            // A task of its own is never dropped half way, so a request takes effect whole.
            self.requests.spawn(async move {
                let reply = match line {
                    Ok(line) => router.answer(line, &caller, overloaded).await,
                    Err(error) => Some(refusal(Id::Null, error)),
                };
                let _room =
                    unread_replies.take(reply.as_ref().map_or(0, |reply| reply.get().len())).await;
                caller.yield_floor();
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
