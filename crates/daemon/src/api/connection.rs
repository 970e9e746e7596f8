//! One client's connection: lines in, replies and events out.

use std::{future::poll_fn, sync::Arc, time::Duration};

use interprocess::local_socket::tokio::Stream;
use jsonrpsee::{core::server::Methods, types::Id};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::{
    io::AsyncWriteExt,
    sync::{Semaphore, mpsc},
    task::block_in_place,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use turnhouse_rpc::{ByteBudget, Frame, FrameReader, Framing};

use super::{
    caller::{Caller, begin_then},
    error::ApiError,
    outlet::Outlet,
    router::{Router, asks_to_stop, error_reply},
};
use crate::{config::DaemonSection, socket::Client};

/// Messages that are waiting go in one write, up to about this size.
const WRITE_BYTES: usize = 64 * 1024;
/// Past this, a client that reads no replies is not read from either.
const UNREAD_REPLY_BYTES: u32 = 1024 * 1024;
const MAX_OPEN_REQUESTS: usize = 16_384;
/// How many of a connection's requests can wait for one sync.
const MAX_OVERLAPPING: usize = 256;
const LARGE_LINE_BYTES: usize = 256 * 1024;
/// What a client for which there is no room gets, to ask the daemon to stop.
const STOP_REQUEST_BYTES: usize = 1024;
const STOP_REQUEST_WAIT: Duration = Duration::from_millis(500);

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
    let (sender, outgoing) = Outlet::new();
    let connection = Connection::new(Router::new(methods, id, sender, limits), client.pid);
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

/// Tells a client that there is no room for it. It may still stop the daemon, if it asks at once.
pub(super) async fn turn_away(Client { stream, .. }: Client, methods: Option<Methods>) {
    let mut reply = error_reply(Id::Null, ApiError::Busy("connections"));
    let mut lines = FrameReader::new(&stream, Framing::Lines, STOP_REQUEST_BYTES);
    if let Some(methods) = methods
        && let Ok(Ok(Some(Frame::Message(line)))) = timeout(STOP_REQUEST_WAIT, lines.next()).await
        && asks_to_stop(&line)
    {
        let (sink, _) = Outlet::new();
        let connection =
            Connection::new(Router::new(methods, 0, sink, &DaemonSection::default()), None);
        let caller = connection.first_caller();
        reply = connection.router.answer(line, &caller, false).await.unwrap_or(reply);
    }
    let _ = (&stream).write_all(format!("{reply}\n").as_bytes()).await;
}

impl Connection {
    fn new(router: Router, pid: Option<u32>) -> Self {
        Self {
            router: router.into(),
            pid,
            requests: TaskTracker::new(),
            unread_replies: ByteBudget::new(UNREAD_REPLY_BYTES),
            finished: CancellationToken::new(),
            gone: CancellationToken::new(),
        }
    }

    /// Stands for the request before the first.
    fn first_caller(&self) -> Caller {
        let released = CancellationToken::new();
        released.cancel();
        Caller {
            pid: self.pid,
            role: Arc::default(),
            env: Arc::default(),
            outlet: self.router.outlet.clone(),
            finished: self.finished.clone(),
            gone: self.gone.clone(),
            permit: Arc::default(),
            overlap_permits: Some(Semaphore::new(MAX_OVERLAPPING).into()),
            reply_permit: Semaphore::new(1).into(),
            earlier_released: released.clone(),
            released,
        }
    }

    async fn read(&self, reader: &Stream, max_line_bytes: usize) {
        let mut lines = FrameReader::new(reader, Framing::Lines, max_line_bytes);
        let read_permit = Arc::new(Semaphore::new(1));
        let mut caller = self.first_caller();
        while let Ok(held) = read_permit.clone().acquire_owned().await {
            let line = match lines.next().await {
                Ok(Some(Frame::Message(line) | Frame::Stray(line))) => Ok(line),
                Ok(Some(Frame::Oversized)) => Err(ApiError::TooLong(max_line_bytes)),
                Ok(None) | Err(_) => return,
            };
            caller.permit = Arc::new(Mutex::new(Some(held)));
            caller.earlier_released = std::mem::take(&mut caller.released);
            // A task of its own is never dropped half way, so a request takes effect whole.
            self.requests.spawn(self.respond(line, caller.clone()));
        }
    }

    fn respond(
        &self,
        line: Result<Vec<u8>, ApiError>,
        caller: Caller,
    ) -> impl Future<Output = ()> + use<> {
        let overloaded = self.requests.len() >= MAX_OPEN_REQUESTS;
        let router = self.router.clone();
        let unread_replies = self.unread_replies.clone();
        async move {
            let reply = match line {
                Ok(line) if line.len() > LARGE_LINE_BYTES => {
                    // Parsing it takes long, so the worker hands its other tasks on first.
                    let mut answered = Box::pin(router.answer(line, &caller, overloaded));
                    poll_fn(|context| block_in_place(|| answered.as_mut().poll(context))).await
                }
                Ok(line) => router.answer(line, &caller, overloaded).await,
                Err(error) => Some(error_reply(Id::Null, error)),
            };
            caller.in_order().await;
            let Some(reply) = reply else { return caller.release() };
            let _room = unread_replies.take(reply.get().len()).await;
            let _ = begin_then(router.outlet.send(reply), || caller.release()).await;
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
                let mut lines = String::from(Box::<str>::from(message));
                lines.reserve_exact(1);
                lines.push('\n');
                while lines.len() < WRITE_BYTES && let Ok(next) = outgoing.try_recv() {
                    lines.extend([next.get(), "\n"]);
                }
                writer.write_all(lines.as_bytes()).await?;
            }
            () = input_ended.cancelled(), if !probed => {
                // An empty write fails if the client has closed both of its sides.
                probed = writer.write(&[]).await? == 0;
            }
        }
    }
}
