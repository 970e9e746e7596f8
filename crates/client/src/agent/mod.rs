//! Sessions whose tools and approvals are the application's own functions.

mod reply;
mod requests;
mod tool;
mod turn;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use turnhouse_protocol::{
    ApprovalRequest, Content, Ending,
    api::{Decision, Environment, ModelPick, SessionCreate, TurnStart},
};

use self::tool::{Boxed, schema_of};
pub use self::{tool::Tool, turn::Turn};
use crate::{Client, Error};

type Approver = Arc<dyn Fn(ApprovalRequest) -> Boxed<Decision> + Send + Sync>;

/// A client, with the functions that answer a turn's requests.
#[derive(Clone)]
pub struct Agent {
    client: Client,
    tools: Vec<Tool>,
    approver: Option<Approver>,
}

/// A session of an [`Agent`]. It outlives the program, so keep its id.
#[derive(Clone)]
pub struct Session {
    agent: Agent,
    id: String,
}

impl Agent {
    pub fn new(client: Client) -> Self {
        Self { client, tools: Vec::new(), approver: None }
    }

    #[must_use]
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Without this, a call that needs approval is denied, unless another client is an approver.
    #[must_use]
    pub fn on_approval<F>(
        mut self,
        decide: impl Fn(ApprovalRequest) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Decision> + Send + 'static,
    {
        self.approver = Some(Arc::new(move |request| Box::pin(decide(request))));
        self
    }

    /// Creates a session that has the agent's tools beside the daemon's, or beside those that
    /// `params.tools` names. With no `model`, the daemon picks one.
    pub async fn session(&self, mut params: SessionCreate) -> Result<Session, Error> {
        let client = self.connected().await?;
        params.env.get_or_insert_with(Environment::current);
        params.client_tools.extend(self.tools.iter().map(|tool| tool.spec.clone()));
        if let Some(names) = &mut params.tools {
            names.extend(self.tools.iter().map(|tool| tool.spec.name.clone()));
        }
        if params.model.is_none() {
            let mut pick = ModelPick::default();
            if params.workspace.is_none() {
                pick.cwd = params.cwd.clone().or_else(|| std::env::current_dir().ok());
            }
            pick.env.clone_from(&params.env);
            params.model = Some(client.call(&pick).await?.model);
        }
        Ok(self.resume(client.call(&params).await?.session_id))
    }

    /// A session that exists.
    pub fn resume(&self, session_id: impl Into<String>) -> Session {
        Session { agent: self.clone(), id: session_id.into() }
    }

    async fn connected(&self) -> Result<Client, Error> {
        if self.client.is_closed() {
            self.client.reconnect().await
        } else {
            Ok(self.client.clone())
        }
    }
}

impl Session {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Runs a turn. One that does not complete is an [`Error::TurnFailed`].
    pub async fn run(&self, prompt: impl Into<Content>) -> Result<Ending, Error> {
        self.start(TurnStart::new(&self.id, prompt)).await?.result().await
    }

    /// Runs a turn whose reply has to be a `T`.
    pub async fn run_for<T>(&self, prompt: impl Into<Content>) -> Result<T, Error>
    where
        T: DeserializeOwned + JsonSchema,
    {
        let mut params = TurnStart::new(&self.id, prompt);
        params.output_schema = Some(schema_of::<T>());
        let ending = self.start(params).await?.result().await?;
        Ok(serde_json::from_value(ending.output.unwrap_or_default())?)
    }

    /// Starts a turn in this session. Its requests are answered while the [`Turn`] is being read.
    pub async fn start(&self, mut params: TurnStart) -> Result<Turn, Error> {
        params.session_id.clone_from(&self.id);
        params.env.get_or_insert_with(Environment::current);
        Turn::start(self, &params).await
    }

    /// A turn that was started elsewhere, from its first event. Its requests that still wait are
    /// answered, even if a program that has died had begun to.
    pub async fn join(&self, turn_id: impl Into<String>) -> Result<Turn, Error> {
        Turn::join(self, turn_id.into()).await
    }
}
