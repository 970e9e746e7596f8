//! The methods that the page may call. The rest of the socket API is out of its reach.

use std::sync::Arc;

use futures_util::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, from_value, to_value};
use turnhouse_client::{Client, Subscription};
use turnhouse_protocol::{Method, api::*};

use crate::{Shared, error::ConsoleError, team};

pub(crate) enum Reply {
    Result(Value),
    /// Nothing that happens from now on is missed.
    Subscribed,
    Event(Value),
}

type Replies = BoxStream<'static, Result<Reply, ConsoleError>>;

/// A turn from the page has its session's settings. It cannot choose a mode, or add a host or a folder.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Prompt {
    session_id: String,
    prompt: String,
    key: Option<String>,
}

/// A call's one answer, or a subscription's events.
pub(crate) fn answer(
    shared: Arc<Shared>,
    client: Client,
    method: String,
    params: Value,
) -> Replies {
    let begun = async move {
        Ok(match method.as_str() {
            DaemonSubscribe::NAME => events(client.watch_with(&from_value(params)?).await?),
            SessionSubscribe::NAME => events(client.subscribe(&from_value(params)?).await?),
            team::METHOD => {
                only(team::call(shared.team.as_deref(), params).await.map(Reply::Result))
            }
            _ => only(Ok(Reply::Result(call(&client, &method, params).await?))),
        })
    };
    begun.map(|begun| begun.unwrap_or_else(|error| only(Err(error)))).flatten_stream().boxed()
}

async fn call(client: &Client, method: &str, params: Value) -> Result<Value, ConsoleError> {
    // As any command does, the console brings the keys of the shell that started it. The page brings none.
    let env = || Some(Environment::current());
    match method {
        ApprovalAnswer::NAME => answer_request(client, from_value(params)?).await,
        ApprovalList::NAME => pass::<ApprovalList>(client, params).await,
        AuditGet::NAME => pass::<AuditGet>(client, params).await,
        AuditHosts::NAME => pass::<AuditHosts>(client, params).await,
        AuditList::NAME => pass::<AuditList>(client, params).await,
        AuditSummary::NAME => pass::<AuditSummary>(client, params).await,
        AuditVerify::NAME => pass::<AuditVerify>(client, params).await,
        BudgetList::NAME => pass::<BudgetList>(client, params).await,
        ExtensionDisable::NAME => pass::<ExtensionDisable>(client, params).await,
        ExtensionGet::NAME => pass::<ExtensionGet>(client, params).await,
        ExtensionList::NAME => pass::<ExtensionList>(client, params).await,
        ExtensionRevoke::NAME => pass::<ExtensionRevoke>(client, params).await,
        SessionGet::NAME => pass::<SessionGet>(client, params).await,
        SessionList::NAME => pass::<SessionList>(client, params).await,
        ToolList::NAME => pass::<ToolList>(client, params).await,
        TurnCancel::NAME => pass::<TurnCancel>(client, params).await,
        TurnSteer::NAME => pass::<TurnSteer>(client, params).await,
        ExtensionReload::NAME => {
            amend(client, params, |it: &mut ExtensionReload| it.env = env()).await
        }
        SessionDiff::NAME => amend(client, params, |it: &mut SessionDiff| it.env = env()).await,
        SessionRewind::NAME => amend(client, params, |it: &mut SessionRewind| it.env = env()).await,
        TurnStart::NAME => {
            let Prompt { session_id, prompt, key } = from_value(params)?;
            let mut start = TurnStart::new(session_id, prompt);
            start.key = key;
            start.env = env();
            Ok(to_value(client.call(&start).await?)?)
        }
        _ => Err(ConsoleError::NoMethod(method.to_owned())),
    }
}

/// Only with the rules that the request itself proposes. Any others could allow everything, and outlast the console.
async fn answer_request(client: &Client, answer: ApprovalAnswer) -> Result<Value, ConsoleError> {
    if let Some(rules) = &answer.rules {
        let pending = client.call(&ApprovalList::default()).await?.approvals;
        if pending
            .iter()
            .any(|it| it.request.approval_id == answer.approval_id && it.request.rules != *rules)
        {
            return Err(ConsoleError::OtherRules);
        }
    }
    Ok(to_value(client.call(&answer).await?)?)
}

async fn pass<M>(client: &Client, params: Value) -> Result<Value, ConsoleError>
where
    M: Method<Output: Serialize> + DeserializeOwned,
{
    amend(client, params, |_: &mut M| {}).await
}

async fn amend<M>(
    client: &Client,
    params: Value,
    change: impl FnOnce(&mut M),
) -> Result<Value, ConsoleError>
where
    M: Method<Output: Serialize> + DeserializeOwned,
{
    let mut params = from_value(params)?;
    change(&mut params);
    Ok(to_value(client.call(&params).await?)?)
}

fn events<E: Serialize + DeserializeOwned + Send + 'static>(
    subscription: Subscription<E>,
) -> Replies {
    let events = stream::try_unfold(subscription, |mut subscription| async {
        let event = to_value(subscription.next().await?)?;
        Ok(Some((Reply::Event(event), subscription)))
    });
    only(Ok(Reply::Subscribed)).chain(events).boxed()
}

fn only(answer: Result<Reply, ConsoleError>) -> Replies {
    stream::iter([answer]).boxed()
}
