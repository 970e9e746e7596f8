//! The connection to the extension under test. Where the host would skip a mistake, this records
//! it.

use std::{process::ExitStatus, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use tokio::{io::AsyncReadExt, process::ChildStderr, task::JoinHandle, time::timeout};
use tokio_util::{io::InspectReader, sync::CancellationToken};
use turnhouse_host::{manifest::Protocol, parts::StorageService};
use turnhouse_process::{Child, Pipes, Report, Tail};
use turnhouse_protocol::{
    Method,
    extension::{
        AskUser, CANCEL_REQUEST, CancelRequest, Initialize, ReplaceTools, STREAM_EVENT,
        TOOL_PROGRESS, UserAnswer,
    },
};
use turnhouse_rpc::{
    CallError, Closed, Framing, Inbox, Incoming, Options, Peer, Pending, RemoteError,
};

pub(super) const MAX_FRAME_BYTES: usize = 32 << 20;
/// The host's default time for answering a cancel, and for exiting.
pub(super) const GRACE: Duration = Duration::from_secs(2);
const MAX_STDOUT_BYTES: usize = MAX_FRAME_BYTES + (4 << 20);
const MAX_STDERR_BYTES: u64 = 8 << 20;
const MAX_STRAY_LINES: usize = 1000;
const MAX_REQUESTS: usize = 500;
const LOG_BYTES: usize = 4096;

/// Why nothing more can be asked of the extension. Each reads as the end of "it …".
#[derive(Debug, thiserror::Error)]
pub(super) enum Lost {
    #[error("did not answer within {0:?}")]
    Silent(Duration),
    #[error("ended, with {0}")]
    Exited(ExitStatus),
    #[error("closed its stdout")]
    Mute,
    #[error("sent a frame that is not JSON")]
    NotJson,
    #[error("announced a frame of more than 32 MiB")]
    Oversized,
    #[error("flooded {0}")]
    Flood(&'static str),
}

pub(super) type Response = Result<Value, RemoteError>;

/// The running extension: its process, its peer, and the tasks that watch its output.
pub(super) struct Link {
    pub(super) protocol: Protocol,
    /// The params of `initialize`.
    pub(super) greeting: Initialize,
    /// How long it has to answer a request.
    pub(super) patience: Duration,
    /// Set once it has died or stopped answering, so that the remaining checks are skipped.
    pub(super) is_lost: bool,
    child: Child,
    peer: Peer,
    watch: Arc<Watch>,
    readers: [JoinHandle<()>; 2],
}

/// What the extension did besides answering.
#[derive(Default)]
pub(super) struct Conduct {
    pub(super) first_stray: Option<String>,
    pub(super) stray_lines: usize,
    /// A notification that named no request of ours.
    pub(super) unaddressed: Option<String>,
    pub(super) log: String,
    requests: usize,
    stdout_bytes: usize,
    latest_request: u64,
    flood: Option<&'static str>,
}

/// What the tasks that read the extension's output share with the [`Link`].
struct Watch {
    conduct: Mutex<Conduct>,
    log: Mutex<Tail>,
    flooded: CancellationToken,
}

impl Link {
    pub(super) fn new(
        (child, pipes): (Child, Pipes),
        protocol: Protocol,
        greeting: Initialize,
        services: StorageService,
        patience: Duration,
    ) -> Self {
        let watch = Arc::new(Watch {
            conduct: Mutex::default(),
            log: Mutex::new(Tail::new(LOG_BYTES)),
            flooded: CancellationToken::new(),
        });
        let counter = watch.clone();
        let stdout = InspectReader::new(pipes.stdout, move |bytes| counter.count_stdout(bytes));
        let options =
            Options { max_frame_bytes: MAX_FRAME_BYTES, ..Options::new(Framing::ContentLength) };
        let (peer, inbox) = Peer::start(stdout, pipes.stdin, options);
        let readers = [
            tokio::spawn(watch.clone().drain(pipes.stderr)),
            tokio::spawn(watch.clone().serve(peer.clone(), inbox, services, protocol)),
        ];
        Self { protocol, greeting, patience, is_lost: false, child, peer, watch, readers }
    }

    /// Sends a request and waits for its answer. An extension that gives none in time is lost.
    pub(super) async fn ask(&mut self, method: &str, params: &Value) -> Result<Response, Lost> {
        let mut pending = self.send(method, params).await?;
        let answer = self.wait(&mut pending, self.patience).await?;
        answer.ok_or_else(|| self.lose(Lost::Silent(self.patience)))
    }

    pub(super) async fn send(&mut self, method: &str, params: &Value) -> Result<Pending, Lost> {
        let id = self.peer.new_id();
        self.watch.conduct.lock().latest_request = id;
        match timeout(self.patience, self.peer.request(id, method, params, None)).await {
            Ok(Ok(pending)) => Ok(pending),
            Ok(Err(_)) => Err(self.diagnose().await),
            Err(_) => Err(self.lose(Lost::Silent(self.patience))),
        }
    }

    /// Waits up to `patience` for an answer. `None` if there is none yet.
    pub(super) async fn wait(
        &mut self,
        pending: &mut Pending,
        patience: Duration,
    ) -> Result<Option<Response>, Lost> {
        let response = self.watch.flooded.run_until_cancelled(pending.response());
        match timeout(patience, response).await {
            Err(_) => Ok(None),
            Ok(Some(Ok(result))) => {
                Ok(Some(Ok(serde_json::from_str(result.get()).unwrap_or_default())))
            }
            Ok(Some(Err(CallError::Remote(error)))) => Ok(Some(Err(error))),
            Ok(_) => Err(self.diagnose().await),
        }
    }

    pub(super) async fn cancel(&mut self, pending: &mut Pending) -> Result<Response, Lost> {
        self.notify(CANCEL_REQUEST, &CancelRequest::new(pending.id())).await;
        self.wait(pending, GRACE).await?.ok_or_else(|| self.lose(Lost::Silent(GRACE)))
    }

    /// If it cannot be sent, the next request finds out why.
    pub(super) async fn notify(&self, method: &str, params: &impl Serialize) {
        let _ = timeout(GRACE, self.peer.notify(method, params)).await;
    }

    /// Closes the extension's stdin, and waits for it to exit. `None` if it runs on.
    pub(super) async fn hang_up(&mut self) -> Option<ExitStatus> {
        self.peer.close();
        self.exit_within(GRACE).await
    }

    pub(super) fn lose(&mut self, lost: Lost) -> Lost {
        self.is_lost = true;
        lost
    }

    /// Kills whatever is left of the extension, and gives the record of what it did.
    pub(super) async fn finish(mut self) -> Conduct {
        self.peer.close();
        self.exit_within(Duration::from_millis(1)).await;
        self.child.terminate(Duration::ZERO).await;
        for reader in self.readers {
            let _ = timeout(GRACE, reader).await;
        }
        let log = self.watch.log.lock().after(0);
        Conduct { log, ..std::mem::take(&mut *self.watch.conduct.lock()) }
    }

    /// Works out why the connection failed.
    async fn diagnose(&mut self) -> Lost {
        let flood = self.watch.conduct.lock().flood;
        let lost = match flood {
            Some(what) => Lost::Flood(what),
            None => match self.peer.closed().await {
                Closed::NotJson => Lost::NotJson,
                Closed::Oversized(_) => Lost::Oversized,
                _ => self.exit_within(GRACE).await.map_or(Lost::Mute, Lost::Exited),
            },
        };
        self.lose(lost)
    }

    async fn exit_within(&mut self, patience: Duration) -> Option<ExitStatus> {
        let exit = async {
            loop {
                let line = match self.child.report().await {
                    Report::Exited(status) => return status,
                    Report::Denied(what) => format!("[the sandbox denied {what}]\n"),
                    Report::Dial(dial) => {
                        format!("[the sandbox denied a connection to {}]\n", dial.to)
                    }
                    Report::Exceeded(limit) => format!("[{limit}]\n"),
                };
                self.watch.log.lock().push(line.as_bytes());
            }
        };
        timeout(patience, exit).await.ok()
    }
}

impl Watch {
    fn flood_if(&self, is_flood: bool, what: &'static str) {
        if is_flood {
            self.conduct.lock().flood.get_or_insert(what);
            self.flooded.cancel();
        }
    }

    fn count_stdout(&self, bytes: &[u8]) {
        let total = {
            let total = &mut self.conduct.lock().stdout_bytes;
            *total += bytes.len();
            *total
        };
        self.flood_if(total > MAX_STDOUT_BYTES, "its stdout");
    }

    async fn drain(self: Arc<Self>, mut stderr: ChildStderr) {
        let mut buffer = vec![0; 16 * 1024];
        while let Ok(read @ 1..) = stderr.read(&mut buffer).await {
            self.log.lock().push(&buffer[..read]);
            self.flood_if(self.log.lock().written() > MAX_STDERR_BYTES, "its stderr");
        }
    }

    /// Answers the extension's own requests, and counts all that it sends unasked.
    async fn serve(
        self: Arc<Self>,
        peer: Peer,
        mut inbox: Inbox,
        mut services: StorageService,
        protocol: Protocol,
    ) {
        while let Some(incoming) = inbox.recv().await {
            let (stray_lines, requests) = self.conduct.lock().note(&incoming, protocol);
            self.flood_if(stray_lines > MAX_STRAY_LINES, "its stdout");
            self.flood_if(requests > MAX_REQUESTS, "the host with requests");
            if let Incoming::Request { id, method, params } = incoming {
                let answer = if method == ReplaceTools::NAME {
                    serde_json::from_str(params.get())
                        .map(|_: ReplaceTools| Value::Null)
                        .map_err(|error| RemoteError::new(RemoteError::INVALID_PARAMS, error))
                } else if method == AskUser::NAME {
                    // As the daemon does when there is nobody to ask.
                    Ok(serde_json::json!(UserAnswer::default()))
                } else if method.starts_with("tools.") {
                    Err(RemoteError::new(
                        RemoteError::INVALID_PARAMS,
                        "a check has no tools to call",
                    ))
                } else {
                    services.answer(&method, &params).await
                };
                let _ = peer.respond(&id, answer).await;
            }
        }
    }
}

impl Conduct {
    /// Records a message, and gives the counts of stray lines and of requests so far.
    fn note(&mut self, incoming: &Incoming, protocol: Protocol) -> (usize, usize) {
        match incoming {
            Incoming::Request { .. } => self.requests += 1,
            Incoming::Stray(line) => {
                self.stray_lines += 1;
                self.first_stray.get_or_insert_with(|| String::from_utf8_lossy(line).into_owned());
            }
            Incoming::Notification { method, params } => {
                let params: Value = serde_json::from_str(params.get()).unwrap_or_default();
                let is_ours = |id| (1..=self.latest_request).contains(&id);
                if protocol == Protocol::V2
                    && [STREAM_EVENT, TOOL_PROGRESS].contains(&method.as_str())
                    && !params["request_id"].as_u64().is_some_and(is_ours)
                {
                    self.unaddressed = Some(method.clone());
                }
            }
        }
        (self.stray_lines, self.requests)
    }
}
