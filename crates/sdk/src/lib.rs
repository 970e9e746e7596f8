//! Write a Turnhouse sidecar in Rust: implement [`Extension`] and pass it to [`serve`].
//!
//! The kit does the framing, runs requests at the same time, and drops the future of a request
//! that is canceled. Stdout carries the protocol, so print to stderr.
//!
//! ```no_run
#![doc = include_str!("../examples/shout.rs")]
//! ```

mod error;
mod registry;
mod reporter;
mod server;

pub use error::Error;
pub use registry::Registry;
pub use reporter::{Progress, Stream};
pub use server::{serve, serve_on_pipes};
pub use turnhouse_protocol as protocol;
use turnhouse_protocol::extension::{
    Capabilities, GetPrompt, HookAction, HookEvent, Initialize, InvokeCommand, ListModels,
    ModelSpec, ProviderRequest, Reply, ToolCall, ToolOutput,
};

/// A sidecar. Implement the methods that its capabilities call for.
pub trait Extension: Send + Sync + 'static {
    /// How many requests may be in flight. The host holds back the rest.
    const MAX_CONCURRENCY: u32 = 256;

    /// Does whatever `initialize` has to wait for, such as connecting to a server.
    fn prepare(
        &self,
        _host: &Initialize,
        _registry: Registry,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
    }

    /// Says which providers and tools there are. Called once, after `prepare`.
    fn initialize(&self, host: &Initialize) -> Result<Capabilities, Error>;

    /// Answers a model call. What it returns is stored; what it streams is only shown.
    fn reply(
        &self,
        _request: ProviderRequest,
        _stream: Stream,
    ) -> impl Future<Output = Result<Reply, Error>> + Send {
        async { Err(Error::new("this sidecar has no provider")) }
    }

    /// Lists the models of a provider that has `dynamic_models`.
    fn models(
        &self,
        _request: ListModels,
    ) -> impl Future<Output = Result<Vec<ModelSpec>, Error>> + Send {
        async { Ok(Vec::new()) }
    }

    /// Handles an event that the manifest's `hooks` ask for.
    fn hook(&self, _event: HookEvent) -> impl Future<Output = Result<HookAction, Error>> + Send {
        async { Err(Error::new("this sidecar has no hooks")) }
    }

    /// Runs one of the manifest's `commands`, and gives what the user is shown.
    fn command(&self, _call: InvokeCommand) -> impl Future<Output = Result<String, Error>> + Send {
        async { Err(Error::new("this sidecar has no commands")) }
    }

    /// Gives the text of one of the prompts that `initialize` named.
    fn prompt(&self, _request: GetPrompt) -> impl Future<Output = Result<String, Error>> + Send {
        async { Err(Error::new("this sidecar has no prompts")) }
    }

    /// Runs one of the tools that `initialize` named.
    fn call_tool(
        &self,
        _call: ToolCall,
        _progress: Progress,
    ) -> impl Future<Output = Result<ToolOutput, Error>> + Send {
        async { Err(Error::new("this sidecar has no tools")) }
    }
}
