//! The loop that reads the host's requests and runs each as a task.

use std::{
    collections::HashMap,
    io,
    os::fd::AsFd,
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::unix::pipe,
};
use tokio_util::sync::CancellationToken;
use turnhouse_protocol::{
    Method,
    extension::{
        CANCEL_REQUEST, CancelRequest, GetPrompt, HookEvent, Initialize, Initialized,
        InvokeCommand, ListModels, ListedModels, PROVIDER_COMPLETE, PromptText, ProviderRequest,
        SHUTDOWN, ToolCall, VERSION,
    },
};
use turnhouse_rpc::{Framing, Inbox, Incoming, Options, Peer, RemoteError, RequestId};

use crate::{Error, Extension, Progress, Registry, Stream};

/// Room for the JSON-RPC envelope around a result.
const ENVELOPE_BYTES: usize = 64;

/// Serves the extension on stdin and stdout until the host closes them. It makes its own runtime,
/// so call it from a plain `main`.
pub fn serve(extension: impl Extension) -> io::Result<()> {
    serve_on(extension, || Ok((tokio::io::stdin(), tokio::io::stdout())))
}

/// As [`serve`], without a thread between the runtime and each pipe. It makes stdin and stdout
/// non-blocking, so nothing else in the process may use them.
#[doc(hidden)]
pub fn serve_on_pipes(extension: impl Extension) -> io::Result<()> {
    serve_on(extension, || {
        let input = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
        Ok((input, pipe::Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?)?))
    })
}

fn serve_on<R, W>(
    extension: impl Extension,
    open: impl FnOnce() -> io::Result<(R, W)>,
) -> io::Result<()>
where
    R: AsyncRead + Unpin + Send + 'static,
    W: AsyncWrite + Unpin + Send + 'static,
{
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        let (input, output) = open()?;
        let (peer, inbox) = Peer::start(input, output, Options::new(Framing::ContentLength));
        run(extension, peer, inbox).await;
        Ok(())
    });
    // A blocking task of the extension's must not keep the process alive.
    runtime.shutdown_background();
    served
}

/// What the requests' tasks share. Each request gets one answer, even if it is canceled or panics.
struct Server<E> {
    extension: E,
    peer: Peer,
    /// The way to cancel each request that is in flight, by its id.
    running: Mutex<HashMap<u64, CancellationToken>>,
    /// The host's limit on one message, which `initialize` brings.
    max_frame_bytes: OnceLock<usize>,
}

async fn run(extension: impl Extension, peer: Peer, mut inbox: Inbox) {
    let server = Arc::new(Server {
        extension,
        peer,
        running: Mutex::default(),
        max_frame_bytes: OnceLock::new(),
    });
    while let Some(incoming) = inbox.recv().await {
        match incoming {
            Incoming::Request { id, method, params } => {
                let cancel = server.running.lock().entry(number(&id)).or_default().clone();
                tokio::spawn(server.clone().answer(id, method, params, cancel));
            }
            Incoming::Notification { method, params } if method == CANCEL_REQUEST => {
                if let Ok(CancelRequest { id, .. }) = parse(&params)
                    && let Some(cancel) = server.running.lock().get(&id)
                {
                    cancel.cancel();
                }
            }
            Incoming::Notification { .. } | Incoming::Stray(_) => {}
        }
    }
}

impl<E: Extension> Server<E> {
    async fn answer(
        self: Arc<Self>,
        id: RequestId,
        method: String,
        params: Box<RawValue>,
        cancel: CancellationToken,
    ) {
        let handled = Box::pin(self.handle(number(&id), &method, params));
        let handled = AssertUnwindSafe(handled).catch_unwind();
        let outcome = match cancel.run_until_cancelled(handled).await {
            Some(Ok(outcome)) => outcome,
            Some(Err(_)) => Err(Error::new("the sidecar panicked").into_remote()),
            None => Err(RemoteError::new(RemoteError::CANCELED, "canceled")),
        };
        self.running.lock().remove(&number(&id));
        let _ = self.peer.respond(&id, outcome).await;
    }

    async fn handle(
        &self,
        id: u64,
        method: &str,
        params: Box<RawValue>,
    ) -> Result<Box<RawValue>, RemoteError> {
        let Self { extension, peer, .. } = self;
        match method {
            Initialize::NAME => self.encode(self.initialize(&parse(&params)?).await),
            ProviderRequest::NAME | PROVIDER_COMPLETE => {
                let is_streamed = method == ProviderRequest::NAME;
                let stream = Stream { peer: peer.clone(), request_id: is_streamed.then_some(id) };
                let request = parse(&params)?;
                // It holds the whole history, and the reply may take minutes.
                drop(params);
                self.encode(extension.reply(request, stream).await)
            }
            ListModels::NAME => {
                let models = extension.models(parse(&params)?).await;
                let mut listed = ListedModels::default();
                listed.models = models.map_err(Error::into_remote)?;
                self.encode(Ok(listed))
            }
            ToolCall::NAME => {
                let progress = Progress { peer: peer.clone(), request_id: id };
                self.encode(extension.call_tool(parse(&params)?, progress).await)
            }
            HookEvent::NAME => self.encode(extension.hook(parse(&params)?).await),
            InvokeCommand::NAME => self.encode(extension.command(parse(&params)?).await),
            GetPrompt::NAME => {
                let mut prompt = PromptText::default();
                prompt.text =
                    extension.prompt(parse(&params)?).await.map_err(Error::into_remote)?;
                self.encode(Ok(prompt))
            }
            SHUTDOWN => self.encode(Ok(())),
            _ => Err(RemoteError::method_not_found()),
        }
    }

    async fn initialize(&self, host: &Initialize) -> Result<Initialized, Error> {
        self.max_frame_bytes.get_or_init(|| host.host.max_frame_bytes.unwrap_or(usize::MAX));
        self.extension.prepare(host, Registry(self.peer.clone())).await?;
        let mut answer = Initialized::default();
        answer.protocol_version = VERSION;
        answer.max_concurrency = Some(E::MAX_CONCURRENCY);
        answer.capabilities = self.extension.initialize(host)?;
        Ok(answer)
    }

    /// Encodes a result, or fails its request if it is too large. The host would otherwise end the
    /// sidecar, and with it every other request.
    fn encode(&self, result: Result<impl Serialize, Error>) -> Result<Box<RawValue>, RemoteError> {
        let json = result
            .and_then(|result| serde_json::value::to_raw_value(&result).map_err(Error::new))
            .map_err(Error::into_remote)?;
        let limit = self.max_frame_bytes.get().copied().unwrap_or(usize::MAX);
        if json.get().len() + ENVELOPE_BYTES > limit {
            let message = format!("the result is larger than the host's limit of {limit} bytes");
            return Err(Error::new(message).into_remote());
        }
        Ok(json)
    }
}

/// A request's id as a number. The host's count up from 1, so 0 stands for any other kind.
fn number(id: &RequestId) -> u64 {
    id.as_number().unwrap_or(0)
}

fn parse<T: DeserializeOwned>(params: &RawValue) -> Result<T, RemoteError> {
    serde_json::from_str(params.get())
        .map_err(|error| RemoteError::new(RemoteError::INVALID_PARAMS, error))
}
