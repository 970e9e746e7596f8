//! The method table.

use std::sync::Arc;

use futures_util::future::join_all;
use jsonrpsee::{
    core::{
        RegisterMethodError,
        server::{Extensions, Methods, PendingSubscriptionSink, RpcModule, SubscriptionSink},
    },
    types::{ErrorObjectOwned, Params},
};
use turnhouse_engine::Answer;
use turnhouse_protocol::{Method, TurnResult, api};

use super::{ApiError, audit, caller::Caller, stream::stream, validate};
use crate::{
    lifecycle::Stop,
    listing::Listing,
    pick::pick,
    sessions::{Request, Sessions, Subscriber},
};

const PAGE_MEMORIES: usize = 200;

pub(super) fn table(
    sessions: Arc<Sessions>,
    stop: Arc<Stop>,
) -> Result<Methods, RegisterMethodError> {
    let mut table = Table(RpcModule::from_arc(sessions));
    let info = || api::DaemonInfo::new(env!("CARGO_PKG_VERSION"), std::process::id());

    table.add(move |_, _: api::DaemonStatus, _| async move { Ok(info()) })?;
    let restart = stop.clone();
    table.add(move |_, _: api::DaemonShutdown, _| {
        stop.soon();
        async move { Ok(info()) }
    })?;
    table.add(move |sessions, params: api::DaemonRestart, _| {
        let asked = validate::program(params.program).and_then(|program| {
            // The next daemon could not start with a bad config.
            sessions.reload_config()?;
            restart.as_program(program);
            Ok(info())
        });
        async move { asked }
    })?;
    table.add(|sessions, params: api::DaemonReload, _| async move {
        let reloaded = sessions.reload_config();
        params.env.inspect(|env| sessions.engine.host.supply(env));
        Ok(reloaded?)
    })?;
    table.add(|sessions, params: api::AuditList, _| audit::list(sessions.home.clone(), params))?;

    table.add(|sessions, params: api::SessionCreate, caller| async move {
        let cwd = validate::session(&params, &sessions.config(), caller.pid)?;
        sessions.create(params, cwd).await.map(api::SessionRef::new)
    })?;
    table.add(|sessions, params: api::SessionGet, _| async move { sessions.get(&params).await })?;
    table
        .add(|sessions, params: api::SessionList, _| async move { sessions.list(params).await })?;
    table.add(|sessions, params: api::SessionFork, _| async move {
        sessions.fork(&params).await.map(api::SessionRef::new)
    })?;
    table.add(|sessions, params: api::SessionCompact, caller| async move {
        validate::environment(params.env.as_ref())?;
        let turn_id = sessions.start_turn(Request::compaction(params)).await?;
        wait(&sessions, &turn_id, &caller).await
    })?;
    table.add(|sessions, params: api::SessionDelete, caller| async move {
        let ended = sessions.delete(&params.session_id).await?;
        caller.wait(join_all(ended.into_iter().map(|ended| sessions.end(ended)))).await?;
        Ok(api::SessionRef::new(params.session_id))
    })?;
    table.0.register_subscription(
        api::SessionSubscribe::NAME,
        api::SESSION_EVENT,
        api::SESSION_UNSUBSCRIBE,
        subscribe,
    )?;

    table.add(|sessions, params: api::TurnStart, _| async move {
        start_turn(&sessions, params).await.map(api::TurnRef::new)
    })?;
    table.add(|sessions, params: api::TurnWait, caller| async move {
        wait(&sessions, &params.turn_id, &caller).await
    })?;
    table.add(|sessions, api::TurnRun(params), caller| async move {
        let turn_id = start_turn(&sessions, params).await?;
        wait(&sessions, &turn_id, &caller).await
    })?;
    table.add(|sessions, params: api::TurnCancel, _| async move {
        sessions.cancel(&params.turn_id).await.map(|()| api::TurnRef::new(params.turn_id))
    })?;

    table.add(|sessions, params: api::TurnSteer, _| async move {
        validate::prompt(&params.prompt, sessions.config().daemon.max_frame_bytes.0)?;
        sessions
            .steer(&params.turn_id, params.prompt)
            .await
            .map(|()| api::TurnRef::new(params.turn_id))
    })?;
    table.add(|sessions, params: api::WorkflowStart, _| async move {
        start_workflow(&sessions, params).await.map(api::TurnRef::new)
    })?;
    table.add(|sessions, api::WorkflowRun(params), caller| async move {
        let turn_id = start_workflow(&sessions, params).await?;
        wait(&sessions, &turn_id, &caller).await
    })?;
    table.add(|sessions, params: api::ApprovalAnswer, caller| async move {
        let by = caller.pid.map_or("client".into(), |pid| format!("client:{pid}"));
        sessions
            .approvals
            .answer(&params.approval_id, Answer { decision: params.decision, by })
            .map(|()| params)
    })?;

    table.add(|sessions, params: api::MemoryList, _| async move {
        // The folder may be gone, and its memories not.
        let workspace = params.cwd.map(|cwd| cwd.canonicalize().unwrap_or(cwd));
        let mut page = api::Memories::default();
        page.memories = sessions
            .store
            .memories(workspace.as_deref(), params.after.unwrap_or(0), PAGE_MEMORIES)
            .await?;
        page.next = page.memories.get(PAGE_MEMORIES - 1).map(|last| last.id);
        Ok(page)
    })?;
    table.add(|sessions, params: api::MemoryDelete, _| async move {
        let mut result = api::MemoriesDeleted::default();
        result.deleted = sessions.store.forget(&params.ids).await?;
        Ok(result)
    })?;

    table.add(|sessions, _: api::ExtensionList, caller| async move {
        let mut listing = api::Extensions::default();
        listing.extensions = caller.wait(sessions.engine.host.extensions()).await?;
        Ok(listing)
    })?;
    table.add(|sessions, params: api::ExtensionGet, caller| async move {
        Ok(caller.wait(sessions.engine.host.details(&params.id, params.start)).await??)
    })?;
    table.add(|sessions, params: api::ExtensionReload, caller| async move {
        sessions.engine.health.forget(params.id.as_deref());
        Ok(caller
            .wait(sessions.engine.host.reload(params.id.as_deref(), params.env.as_ref()))
            .await??)
    })?;
    table.add(|sessions, mut params: api::ExtensionInvoke, caller| async move {
        params.cwd = params.cwd.map(validate::folder).transpose()?;
        Ok(caller.wait(sessions.engine.host.invoke(&params)).await??)
    })?;
    table.add(|sessions, params: api::ModelList, caller| async move {
        let (host, endpoints) = (&sessions.engine.host, &sessions.endpoints(params.env.as_ref()));
        caller.wait(Listing { host, endpoints }.models(params.only.as_deref())).await
    })?;
    table.add(|sessions, params: api::ModelPick, caller| async move {
        let (host, endpoints) = (&sessions.engine.host, &sessions.endpoints(params.env.as_ref()));
        caller.wait(pick(&Listing { host, endpoints }, &sessions.engine.gate)).await?
    })?;
    table.0.register_subscription(
        api::ModelStream::NAME,
        api::MODEL_EVENT,
        api::MODEL_UNSUBSCRIBE,
        stream,
    )?;
    table.add(|sessions, params: api::ToolList, caller| async move {
        caller.wait(sessions.engine.tools(params.names.as_deref())).await
    })?;
    Ok(table.0.into())
}

struct Table(RpcModule<Sessions>);

impl Table {
    fn add<M, Reply>(
        &mut self,
        handle: impl Fn(Arc<Sessions>, M, Caller) -> Reply + Clone + Send + Sync + 'static,
    ) -> Result<(), RegisterMethodError>
    where
        M: Method<Output: Clone + Send + 'static>,
        Reply: Future<Output = Result<M::Output, ApiError>> + Send + 'static,
    {
        self.0.register_async_method(M::NAME, move |params, sessions, extensions| {
            let answer = arguments(&params, extensions)
                .map(|(params, caller)| handle(sessions, params, caller));
            async move { Ok::<_, ErrorObjectOwned>(answer?.await?) }
        })?;
        Ok(())
    }
}

pub(super) fn arguments<M: Method>(
    params: &Params<'_>,
    mut extensions: Extensions,
) -> Result<(M, Caller), ApiError> {
    Ok((validate::parse(params)?, extensions.remove().ok_or(ApiError::Panicked)?))
}

async fn start_turn(sessions: &Arc<Sessions>, params: api::TurnStart) -> Result<String, ApiError> {
    validate::turn(&params, sessions.config().daemon.max_frame_bytes.0)?;
    sessions.start_turn(Request::prompt(params)?).await
}

async fn start_workflow(
    sessions: &Arc<Sessions>,
    params: api::WorkflowStart,
) -> Result<String, ApiError> {
    let workflow = sessions.engine.workflow(&params.name)?;
    let request = Request::workflow(params, workflow);
    validate::turn(&request.start, sessions.config().daemon.max_frame_bytes.0)?;
    sessions.start_turn(request).await
}

async fn wait(sessions: &Sessions, turn_id: &str, caller: &Caller) -> Result<TurnResult, ApiError> {
    caller.wait(sessions.ended(turn_id)).await?;
    sessions.result(turn_id).await
}

async fn subscribe(
    params: Params<'static>,
    pending: PendingSubscriptionSink,
    sessions: Arc<Sessions>,
    extensions: Extensions,
) -> jsonrpsee::core::SubscriptionResult {
    let subscribed = async {
        let (params, caller) = arguments::<api::SessionSubscribe>(&params, extensions)?;
        Ok::<_, ApiError>((sessions.subscribe(&params).await?, caller))
    };
    match subscribed.await {
        Ok((subscriber, caller)) => {
            Ok(forward(subscriber, &pending.accept().await?, &caller).await?)
        }
        Err(error) => {
            pending.reject(error).await;
            Ok(())
        }
    }
}

/// An error ends the subscription with a last notification that says why.
async fn forward(
    mut subscriber: Subscriber,
    sink: &SubscriptionSink,
    caller: &Caller,
) -> Result<(), ApiError> {
    loop {
        let is_last_pass = caller.finished.is_cancelled();
        while let Some(event) = subscriber.take().await? {
            if sink.send(event).await.is_err() {
                return Ok(());
            }
        }
        if is_last_pass {
            return Ok(());
        }
        subscriber.let_a_burst_merge().await;
        tokio::select! {
            exists = subscriber.wait() => exists.then_some(()).ok_or(ApiError::NoSession)?,
            () = caller.finished.cancelled() => {}
            () = sink.closed() => return Ok(()),
        }
    }
}
