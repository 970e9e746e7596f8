//! One task for each extension, which alone starts its processes.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use turnhouse_gate::trust::{Access, Grant};
use turnhouse_home::files;
use turnhouse_protocol::extension::{Initialize, VERSION};

use crate::{Fault, HostError, host::Context, launch, sidecar::Sidecar};

type Started = Result<Arc<Sidecar>, HostError>;

#[derive(Clone)]
pub(crate) enum State {
    Stopped,
    Starting,
    Started(Arc<Sidecar>),
    Failed(HostError),
}

#[derive(Clone)]
pub(crate) struct Supervisor {
    requests: mpsc::Sender<oneshot::Sender<Started>>,
    state: watch::Receiver<State>,
}

struct Task {
    context: Arc<Context>,
    id: String,
    state: watch::Sender<State>,
}

impl Supervisor {
    pub(crate) fn spawn(context: &Arc<Context>, id: &str) -> Self {
        let (requests, waiting) = mpsc::channel(256);
        let (announce, state) = watch::channel(State::Stopped);
        let task = Task { context: context.clone(), id: id.to_owned(), state: announce };
        context.tasks.spawn(context.stopping.clone().run_until_cancelled_owned(task.run(waiting)));
        Self { requests, state }
    }

    pub(crate) fn state(&self) -> State {
        self.state.borrow().clone()
    }

    /// The process that runs under `grant`, started if there is none.
    pub(crate) async fn sidecar(&self, grant: Option<&Grant>) -> Started {
        if let Some(sidecar) = self.state.borrow().serving(grant) {
            return Ok(sidecar);
        }
        let (reply, started) = oneshot::channel();
        let _ = self.requests.send(reply).await;
        started.await.unwrap_or(Err(HostError::Stopping))
    }
}

impl State {
    fn serving(&self, grant: Option<&Grant>) -> Option<Arc<Sidecar>> {
        match self {
            Self::Started(sidecar)
                if sidecar.process.is_usable() && sidecar.grant.as_ref() == grant =>
            {
                Some(sidecar.clone())
            }
            _ => None,
        }
    }
}

impl Task {
    async fn run(self, mut waiting: mpsc::Receiver<oneshot::Sender<Started>>) {
        while let Some(first) = waiting.recv().await {
            let started = self.ensure_running().await;
            // Whoever asked in the meantime shares the result, or each would wait out a failure.
            for reply in
                std::iter::once(first).chain(std::iter::from_fn(|| waiting.try_recv().ok()))
            {
                let _ = reply.send(started.clone());
            }
        }
    }

    async fn ensure_running(&self) -> Started {
        let grant = self.context.gate.check(&self.id, None)?;
        if let Some(sidecar) = self.state.borrow().serving(grant.as_ref()) {
            return Ok(sidecar);
        }
        if let State::Started(old) = self.state.send_replace(State::Starting) {
            old.process.retire();
        }
        let started = self.start().await.map(Arc::new);
        self.state.send_replace(match &started {
            Ok(sidecar) => State::Started(sidecar.clone()),
            Err(error) => {
                tracing::warn!(sidecar = self.id, %error, "not started");
                State::Failed(error.clone())
            }
        });
        started
    }

    async fn start(&self) -> Result<Sidecar, HostError> {
        let Self { context, id, .. } = self;
        let manifest = if context.is_bundled(id) { None } else { Some(context.manifest(id)?) };
        let asks =
            manifest.as_ref().map_or_else(Access::default, |manifest| manifest.access.clone());
        let permit = context.gate.admit_spawn(id, &asks).await?;

        let folder = context.home.extensions().join(id);
        let data_dir = context.home.extension_data(id);
        let program = files::create_folder(&data_dir).and_then(|()| match &manifest {
            Some(manifest) => Ok(launch::extension(manifest, &folder, &data_dir)),
            None => launch::bundled(id, &data_dir),
        });
        let program = program.map_err(|source| {
            HostError::sidecar(
                id,
                Fault::DataFolder { path: data_dir.clone(), source: source.into() },
                None,
            )
        })?;

        let settings = context.settings.plugins.get(id).cloned().unwrap_or_default();
        let mut greeting = Initialize::default();
        greeting.extension_protocol_version = VERSION;
        greeting.host.name = "turnhouse".into();
        greeting.host.version = env!("CARGO_PKG_VERSION").into();
        greeting.host.max_frame_bytes = Some(context.settings.max_frame_bytes);
        greeting.plugin_id = id.clone();
        greeting.plugin_root = manifest.map(|_| folder);
        greeting.data_dir = data_dir;
        greeting.config = settings.config;
        greeting.endpoints = settings.endpoints;
        Sidecar::start(context, permit, &program, &greeting).await
    }
}
