//! [`Host`], through which the rest of the daemon reaches every sidecar.

use std::sync::Arc;

use serde_json::{Map, Value};
use turnhouse_catalogue::Configured;
use turnhouse_gate::{Gate, Refusal};
use turnhouse_home::Home;
use turnhouse_protocol::extension::HookKind;
use turnhouse_protocol::{
    Content, Message, ModelId,
    api::{
        Environment, ExtensionDetails, ExtensionInfo, ExtensionInvoke, Invoked, Reloaded,
        Unavailable,
    },
    extension::{GetPrompt, ModelSpec, PromptSpec, ProviderRequest, ProviderSpec},
};

use crate::{
    calls::{
        commands::Commands,
        destination::{Destination, EndpointResolver},
        models::Models,
        provider::ProviderSlot,
        route::SidecarRoute,
        tool_call::ToolSlot,
        tool_list::{ExtensionTool, ToolSnapshot},
        tools::Tools,
    },
    context::Context,
    discovery::permission,
    error::HostError,
    extension::Extension,
    hooks::{
        compose::BeforeTool,
        guards::{AfterTool, Guards, HookedTool},
        observers::Observers,
        requests::RequestGuards,
        subscriber::Subscriptions,
    },
    settings::Settings,
    status::{inspector::Inspector, reloader::Reloader},
    supervisor::{registry::Registry, scope::Scope},
    texts::{ExtensionTexts, TextCache},
};

/// Runs all of a daemon's sidecars, and calls their providers, tools, hooks and commands.
///
/// It owns every sidecar's process, and guarantees that:
/// - A process starts on demand, and only with the gate's permit for it and its sandbox.
/// - A provider call, a listing, a tool call, a hook's event or a command is sent only with a permit
///   that names it and its sidecar.
/// - A sidecar that crashes, hangs or floods fails its own calls, and is restarted after a pause.
/// - Dropping a call's future cancels the call.
///
/// This type only wires the parts together. Each method is passed on to the part that has the job.
pub struct Host {
    context: Arc<Context>,
    registry: Arc<Registry>,
    resolver: Arc<EndpointResolver>,
    models: Models,
    tools: Tools,
    commands: Commands,
    guards: Guards,
    requests: RequestGuards,
    observers: Observers,
    texts: TextCache,
    inspector: Inspector,
    reloader: Reloader,
}

/// Starting and stopping.
impl Host {
    /// Starts no process. `bundled` names the sidecars that run as `turnhouse sidecar NAME`, and `environment`
    /// has the secrets for clients that bring none.
    pub fn new(
        home: Home,
        gate: Arc<Gate>,
        bundled: &'static [&'static str],
        settings: Settings,
        environment: Environment,
    ) -> Self {
        for (id, grant) in gate.trust().iter().flat_map(|trust| &trust.grants) {
            // If this fails the files are not the grant's, and the gate says so.
            let _ = crate::discovery::versions::settle(&home, id, grant);
        }
        let context = Arc::new(Context::new(home, gate, bundled, settings, environment));
        let Context { home, gate, discovery, settings, .. } = &*context;
        let registry = Arc::new(Registry::new(context.clone()));
        let resolver = Arc::new(EndpointResolver::new(home.clone()));
        let subscriptions = Subscriptions {
            registry: registry.clone(),
            gate: gate.clone(),
            settings: settings.clone(),
        };
        let inspector = Inspector {
            registry: registry.clone(),
            discovery: discovery.clone(),
            gate: gate.clone(),
            home: home.clone(),
        };
        Self {
            models: Models::new(
                registry.clone(),
                discovery.clone(),
                gate.clone(),
                settings.clone(),
                resolver.clone(),
            ),
            tools: Tools { registry: registry.clone(), gate: gate.clone() },
            commands: Commands {
                registry: registry.clone(),
                discovery: discovery.clone(),
                gate: gate.clone(),
            },
            guards: Guards { subscriptions: subscriptions.clone() },
            requests: RequestGuards::new(subscriptions.clone()),
            texts: TextCache {
                registry: registry.clone(),
                gate: gate.clone(),
                read: Default::default(),
            },
            observers: Observers { subscriptions },
            reloader: Reloader {
                registry: registry.clone(),
                gate: gate.clone(),
                inspector: inspector.clone(),
            },
            inspector,
            resolver,
            registry,
            context,
        }
    }

    /// Takes new settings. A sidecar that they would start differently finishes its calls and stops.
    pub fn reconfigure(&self, settings: Settings) {
        let new = Arc::new(settings);
        let old = self.context.settings.swap(new.clone());
        self.registry.retire_changed(&old, &new);
        self.models.forget_specs();
        self.requests.forget();
        self.resolver.forget_keys();
    }

    /// Starts, all at once, the extensions that every turn will need. The rest start on first use.
    pub async fn warm_up(&self) {
        self.registry.warm_up().await;
    }

    /// Starts an extension, and puts made-up events before its guards. It fails if a turn would be held up by it.
    pub async fn try_out(&self, id: &str, scope: Scope<'_>) -> Result<(), HostError> {
        let sidecar = self.registry.sidecar(id, None, scope).await?;
        for hook in sidecar.process.grant.iter().flat_map(|grant| &grant.access.hooks) {
            if permission::is_guard(hook.kind) {
                self.guards.try_out(id, hook, scope).await?;
            }
        }
        Ok(())
    }

    /// An extension that this host does not supervise, for a caller that starts its process itself.
    pub fn unsupervised(&self, id: &str) -> Extension {
        Extension::new(id, self.context.clone())
    }

    /// Stops every sidecar, and returns when all have ended.
    pub async fn stop(&self) {
        self.context.stop().await;
    }
}

/// Models.
impl Host {
    /// Finds a model: checks trust, starts its sidecar if need be, and resolves its endpoint.
    pub async fn route(
        &self,
        model: &ModelId,
        destination: &Destination,
        configured: &Configured,
        scope: Scope<'_>,
    ) -> Result<SidecarRoute, HostError> {
        self.models.route(model, destination, configured, scope).await
    }

    /// Waits for room for one call on `route`. Returns `None` if the sidecar was replaced meanwhile:
    /// its successor may have other models, so route again.
    pub async fn reserve<'a>(
        &'a self,
        route: &'a SidecarRoute,
        scope: Scope<'_>,
    ) -> Result<Option<ProviderSlot<'a>>, HostError> {
        ProviderSlot::reserve(route, &self.resolver, scope).await
    }

    /// The plugins that may have providers.
    pub fn provider_plugins(&self) -> Result<Vec<String>, HostError> {
        self.models.provider_plugins()
    }

    /// The providers that a plugin registers. It is started only if they are not known yet.
    pub async fn providers(
        &self,
        plugin: &str,
        scope: Scope<'_>,
    ) -> Result<Vec<ProviderSpec>, HostError> {
        self.models.providers(plugin, scope).await
    }

    /// The models that a provider declared, and those that it lists when asked.
    pub async fn models(
        &self,
        plugin: &str,
        provider: &ProviderSpec,
        destination: &Destination,
        scope: Scope<'_>,
    ) -> Result<Vec<ModelSpec>, HostError> {
        self.models.models(plugin, provider, destination, scope).await
    }
}

/// Tools and commands.
impl Host {
    /// Every trusted extension's tools, and the extensions that had to be left out.
    ///
    /// With `wanted`, only extensions that could have one of those names are started. Without it, a
    /// session goes on without any extension that is slow to start.
    pub async fn tools(
        &self,
        wanted: Option<&[String]>,
        scope: Scope<'_>,
    ) -> (ToolSnapshot, Vec<Unavailable>) {
        self.tools.list(wanted, scope).await
    }

    /// Waits for room for one call to `tool`. It fails if the extension is no longer trusted by
    /// then, or no longer has the tool as it was offered.
    pub async fn reserve_tool(
        &self,
        tool: &ExtensionTool,
        scope: Scope<'_>,
    ) -> Result<ToolSlot, HostError> {
        self.tools.reserve(tool, scope).await
    }

    /// Runs a command. If it fails, the error is part of the result, beside what it had printed.
    pub async fn invoke(
        &self,
        request: &ExtensionInvoke,
        scope: Scope<'_>,
    ) -> Result<Invoked, HostError> {
        self.commands.invoke(request, scope).await
    }

    /// Each sidecar's prompts. Unless it is to `start` them, it has only those of the sidecars that have run.
    pub async fn prompts(&self, start: bool, scope: Scope<'_>) -> Vec<(String, PromptSpec)> {
        self.commands.prompts(start, scope).await
    }

    pub async fn prompt(
        &self,
        id: &str,
        request: &GetPrompt,
        scope: Scope<'_>,
    ) -> Result<String, HostError> {
        self.commands.prompt(id, request, scope).await
    }
}

/// Skills, prompt commands and agents.
impl Host {
    /// The skills, prompt commands and agents of every trusted extension.
    pub async fn texts(&self, scope: Scope<'_>) -> ExtensionTexts {
        self.texts.all(scope).await
    }

    /// As [`texts`](Self::texts), but only of the extensions whose files have been read already.
    pub fn known_texts(&self) -> ExtensionTexts {
        self.texts.all_known()
    }

    /// Checks that an extension's files are still those of its grant, before more of them are read.
    pub async fn check_files(&self, id: &str) -> Result<(), HostError> {
        self.texts.reread(id).await.map(drop)
    }
}

/// Hooks.
impl Host {
    /// Asks the guards whether a call may run, and with what input.
    pub async fn before_tool_call(
        &self,
        tool: HookedTool<'_>,
        input: Map<String, Value>,
        scope: Scope<'_>,
    ) -> Result<BeforeTool, Refusal> {
        self.guards.before_tool_call(tool, input, scope).await
    }

    /// Whether [`before_tool_call`](Self::before_tool_call) might change a call's input.
    pub fn may_change_input(&self) -> bool {
        self.guards.exist(HookKind::BeforeToolCall)
    }

    /// Whether a guard has to see a call's output before it is stored.
    pub fn may_change_output(&self) -> bool {
        self.guards.exist(HookKind::AfterToolCall)
    }

    /// Asks the guards about a call's output, and the `display` that clients would get beside it.
    pub async fn after_tool_call(
        &self,
        tool: HookedTool<'_>,
        input: &Map<String, Value>,
        (output, is_error): (&Content, bool),
        display: Option<&Value>,
        scope: Scope<'_>,
    ) -> AfterTool {
        self.guards.after_tool_call(tool, input, (output, is_error), display, scope).await
    }

    /// Asks the guards about all that is new in a request, and redacts it as they say.
    pub async fn before_request(
        &self,
        model: &ModelId,
        request: &mut ProviderRequest,
        scope: Scope<'_>,
    ) -> Result<(), HostError> {
        self.requests.filter(model, request, scope).await
    }

    /// Returns what hooks add to the session's system prompt.
    pub async fn on_session_start(&self, scope: Scope<'_>) -> Option<String> {
        self.observers.on_session_start(scope).await
    }

    /// Returns what hooks add to the prompt, for one request. It fails if one blocks the prompt.
    pub async fn before_message(
        &self,
        prompt: &Content,
        scope: Scope<'_>,
    ) -> Result<Option<String>, HostError> {
        self.observers.before_message(prompt, scope).await
    }

    /// Shows hooks a model's reply.
    pub async fn on_message_complete(&self, reply: &Content, scope: Scope<'_>) {
        self.observers.on_message_complete(reply, scope).await;
    }

    /// Tells hooks that `summary` has taken the place of `message_count` messages.
    pub async fn on_compaction(
        &self,
        summary: &str,
        source: &str,
        message_count: usize,
        scope: Scope<'_>,
    ) {
        self.observers.on_compaction(summary, source, message_count, scope).await;
    }

    /// Whether it is worth loading a transcript for [`on_session_end`](Self::on_session_end).
    pub fn watches_session_ends(&self) -> bool {
        self.observers.watches_session_ends()
    }

    /// Tells all hooks at once that a session has ended.
    pub async fn on_session_end(&self, transcript: Option<Vec<Arc<Message>>>, scope: Scope<'_>) {
        self.observers.on_session_end(transcript, scope).await;
    }
}

/// Status and reloading.
impl Host {
    /// The state of every extension, including those that are invalid or not trusted.
    pub async fn extensions(&self, scope: Scope<'_>) -> Vec<ExtensionInfo> {
        self.inspector.list(None, scope).await
    }

    /// All that is known of one extension. With `start`, it is started first if what it registers
    /// is not known yet.
    pub async fn details(
        &self,
        id: &str,
        start: bool,
        scope: Scope<'_>,
    ) -> Result<ExtensionDetails, HostError> {
        self.inspector.details(id, start, scope).await
    }

    /// Restarts one extension, or all, with its current files and grant and the variables in `env`.
    pub async fn reload(
        &self,
        id: Option<&str>,
        env: Option<&Environment>,
    ) -> Result<Reloaded, HostError> {
        self.requests.forget();
        self.texts.read.lock().clear();
        self.reloader.reload(id, env).await
    }

    /// Gives each MCP server in the config those of its variables that it lacks, for all clients.
    pub fn fill_in_variables(&self, env: &Environment) {
        self.reloader.fill_in_variables(env);
    }
}
