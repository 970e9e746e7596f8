//! Starting a process, up to the end of its handshake.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::{sync::SetOnce, time::timeout};
use turnhouse_gate::SpawnPermit;
use turnhouse_home::text;
use turnhouse_process::Child;
use turnhouse_protocol::{
    Method,
    extension::{Capabilities, Initialize, Initialized},
};
use turnhouse_rpc::{CallError, Framing, Options, Peer, Route};

use super::{
    monitor::Monitor,
    process::{Process, Retirement, Sidecar},
};
use crate::{
    error::{Fault, HostError},
    extension::{Extension, connection::Connection, registration::Registration},
    launch::{Launch, handshake},
    services::inbox::InboxServer,
    synaps::{Protocol, v1},
};

const MAX_CONCURRENCY: u32 = 4096;
/// They are sent with every request.
const MAX_INSTRUCTION_BYTES: usize = 8 * 1024;
const MAX_PROMPTS: usize = 1000;
const MAX_NOTICES: usize = 16;
const MAX_NOTICE_BYTES: usize = 512;

/// Starts a process, which has `time_limit` to answer `initialize`. `permit` must name this
/// extension and the launch's sandbox.
pub(crate) async fn spawn(
    extension: &Arc<Extension>,
    permit: SpawnPermit,
    launch: Launch,
    time_limit: Duration,
) -> Result<Sidecar, HostError> {
    let Launch { program, sandbox, protocol, greeting, secrets, urls } = launch;
    let grant = permit.redeem(&extension.id, sandbox)?;
    for secret in &secrets {
        extension.log.add_secret(secret);
    }

    let command = program.path.display().to_string();
    let spawned = Child::spawn(program).await;
    let (child, pipes) =
        spawned.map_err(|source| extension.fault(Fault::spawn(&command, source), None))?;
    let options = Options {
        max_frame_bytes: extension.context.settings.load().max_frame_bytes,
        route: if protocol == Protocol::V1 { v1::route } else { route },
        ..Options::new(Framing::ContentLength)
    };
    let (peer, inbox) = Peer::start(pipes.stdout, pipes.stdin, options);
    let connection = Connection { extension: extension.clone(), protocol, pid: child.pid(), peer };
    let process = Arc::new(Process::new(connection, grant.clone()));
    extension.starts.fetch_add(1, Ordering::Relaxed);
    process.connection.note("started");

    Monitor::spawn(process.clone(), child, pipes.stderr);
    let registered = Arc::new(SetOnce::new());
    let server = InboxServer {
        connection: process.connection.clone(),
        parents: process.parents.clone(),
        registration: registered.clone(),
        grant: grant.clone(),
        urls,
    };
    tokio::spawn(server.run(inbox));

    let initialized = initialize(&process, &greeting, time_limit).await;
    let initialized = initialized.inspect_err(|_| process.retire(Retirement::Unneeded))?;
    let concurrency = match protocol {
        Protocol::V1 => 1,
        Protocol::V2 => initialized.max_concurrency.unwrap_or(1).clamp(1, MAX_CONCURRENCY),
    };
    process.capacity.open(concurrency as usize);
    process.activity.touch();

    let Capabilities { providers, tools, instructions, mut prompts, notices, .. } =
        initialized.capabilities;
    prompts.truncate(MAX_PROMPTS);
    let shown =
        |notice: String| text::cut(&extension.log.redacted(notice), MAX_NOTICE_BYTES).to_owned();
    let notices = notices.into_iter().take(MAX_NOTICES).map(shown).collect();
    let instructions = instructions
        .filter(|it| !it.trim().is_empty())
        .map(|it| text::abridged(&it, MAX_INSTRUCTION_BYTES, text::left_out).into());
    let tools = Arc::new(tools).into();
    let registration =
        Arc::new(Registration { grant, providers, tools, instructions, prompts, notices });
    let _ = registered.set(registration.clone());
    Ok(Sidecar { process, registration })
}

/// Sends `initialize`, and checks the answer against the process's grant.
async fn initialize(
    process: &Process,
    greeting: &Initialize,
    time_limit: Duration,
) -> Result<Initialized, HostError> {
    let extension = process.extension();
    let params = v1::adapt(process.protocol(), greeting, &v1::INITIALIZE_KEYS);
    let call = process.connection.peer.call::<Value>(Initialize::NAME, &params);
    match timeout(time_limit, call).await {
        Ok(Ok(answer)) => handshake::check(&answer, greeting, process.grant.as_ref())
            .map_err(|(fault, detail)| extension.fault(fault, detail)),
        Ok(Err(CallError::Closed(_))) => {
            Err(process.exit_error(Fault::DiedStarting, || Some(0)).await)
        }
        Ok(Err(error)) => {
            let fault = Fault::Handshake("it answered with an error");
            Err(extension
                .fault(fault, Some(extension.log.with_connection_failure(error.to_string()))))
        }
        Err(_elapsed) => {
            let stderr = process.stderr.lock().after(0);
            let detail =
                if stderr.is_empty() { extension.log.stray_sample() } else { Some(stderr) };
            Err(extension.fault(Fault::SilentStart(time_limit), detail))
        }
    }
}

/// Finds the request that a version 2 notification belongs to.
fn route(method: &str, params: &RawValue) -> Route {
    #[derive(Deserialize)]
    struct Addressed {
        request_id: u64,
    }
    if v1::is_command_output(method) {
        return Route::Every;
    }
    match serde_json::from_str(params.get()) {
        Ok(Addressed { request_id }) => Route::Request(request_id),
        Err(_) => Route::Inbox,
    }
}
