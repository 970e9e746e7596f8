//! The file as a whole: reading it, and what other crates are given from it.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    num::{NonZeroU32, NonZeroU64},
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;
use turnhouse_agents::AgentLimits;
use turnhouse_catalogue::{Configured, Overrides, USD};
use turnhouse_engine::{ToolConfig, TurnBudget, tool::NestedLimits};
use turnhouse_gate::{
    Parts,
    budget::{Budget, BudgetEntry, PriceEntry},
    policy::Line,
};
use turnhouse_home::{Home, text};
use turnhouse_host::{PluginSettings, mcp::McpServer};
use turnhouse_jobs::JobSettings;
use turnhouse_protocol::{InvalidModelId, Limits, ModelId};
use turnhouse_sessions::Retention;
use turnhouse_settings::Aliases;
use turnhouse_team::TeamSettings;
use turnhouse_tools::script::ScriptLimits;
use turnhouse_workspace::{
    ShellSettings, Undo, UndoLimits,
    remote::{Node, NodePolicy},
};

use super::{
    approval::ApprovalRules,
    daemon::DaemonSection,
    merge,
    project::{Project, ProjectPath},
    provider::{Provider, ProviderSection},
    telemetry::Telemetry,
    tools::{Shell, Tools, Workspace},
    values::{Currency, Name},
};

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("{}, line {line}: {message}", path.display())]
    Invalid { path: PathBuf, line: usize, message: String },
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) model: Option<ModelId>,
    pub(crate) fallback_models: Vec<ModelId>,
    #[schemars(with = "BTreeMap<String, ModelId>")]
    pub(crate) aliases: Aliases,
    pub(crate) limits: Limits,
    // As they are written. Loading moves them to `budgets`.
    #[serde(rename = "budgets")]
    #[schemars(with = "Vec<BudgetEntry>")]
    budget_entries: Vec<Spanned<BudgetEntry>>,
    #[serde(skip)]
    pub(crate) budgets: Vec<Budget>,
    pub(crate) daemon: DaemonSection,
    pub(crate) telemetry: Telemetry,
    #[schemars(with = "Option<TeamSettings>")]
    team: Option<Spanned<TeamSettings>>,
    jobs: JobSettings,
    pub(crate) retention: Retention,
    pub(crate) audit: Audit,
    pub(crate) undo: UndoLimits,
    approval: ApprovalRules,
    pub(crate) tools: Tools,
    shell: Shell,
    #[schemars(with = "BTreeMap<String, Project>")]
    projects: BTreeMap<ProjectPath, Project>,
    nested: NestedLimits,
    pub(crate) code: ScriptLimits,
    pub(crate) agents: AgentLimits,
    #[schemars(with = "BTreeMap<String, Workspace>")]
    workspaces: BTreeMap<String, Spanned<Workspace>>,
    node: NodePolicy,
    /// Of `prices`.
    currency: Option<Currency>,
    prices: HashMap<ModelId, PriceEntry>,
    models: HashMap<ModelId, Overrides>,
    // As they are written. Loading moves them to `providers`.
    #[serde(rename = "providers")]
    #[schemars(with = "BTreeMap<String, ProviderSection>")]
    entries: BTreeMap<Spanned<Name>, ProviderSection>,
    #[serde(skip)]
    pub(crate) providers: Vec<Provider>,
    extensions: BTreeMap<Name, Extension>,
    #[schemars(with = "BTreeMap<String, McpServer>")]
    mcp: BTreeMap<Spanned<Name>, McpServer>,
    /// The text that this was read from.
    #[serde(skip)]
    source: String,
    /// Its sections, by which a change is recorded.
    #[serde(skip)]
    pub(crate) parts: Parts,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Audit {
    pub(crate) capture: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Extension {
    config: Map<String, Value>,
    optional: bool,
    memory_bytes: Option<NonZeroU64>,
    max_processes: Option<NonZeroU32>,
}

pub fn config_schema() -> Value {
    turnhouse_protocol::schema::of_file::<Config>("config.toml")
}

/// Whether the daemon could start with this file.
pub fn check_config(path: &Path) -> Result<(), ConfigError> {
    Config::load(path).map(drop)
}

/// The `[mcp.NAME]` entries of `source`, which is or would be the config at `path`.
pub fn mcp_servers(
    path: &Path,
    source: String,
) -> Result<BTreeMap<String, McpServer>, ConfigError> {
    let entries = Config::parse(path, source)?.mcp.into_iter();
    Ok(entries.map(|(name, server)| (name.into_inner().0, server)).collect())
}

/// What the config says of extensions, for a command that runs one itself.
pub fn host_settings(home: &Home) -> Result<turnhouse_host::Settings, ConfigError> {
    Ok(Config::load(&home.config_file())?.for_host())
}

/// What the config says of jobs, for the commands that queue and run them.
pub struct JobsConfig {
    pub team: Option<TeamSettings>,
    pub jobs: JobSettings,
    pub limits: Limits,
}

pub fn jobs_config(home: &Home) -> Result<JobsConfig, ConfigError> {
    let config = Config::load(&home.config_file())?;
    Ok(JobsConfig { team: config.team().cloned(), jobs: config.jobs, limits: config.limits })
}

/// What this machine allows a daemon that uses it as a node.
pub fn node_config(home: &Home) -> Result<Node, ConfigError> {
    let config = Config::load(&home.config_file())?;
    let undo = Undo::new(home.undo(), config.undo).into();
    Ok(Node { home: home.clone(), undo, key_files: config.key_files(), policy: config.node })
}

impl Config {
    pub(crate) fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(path, read_config(path)?)
    }

    /// None if the file is still what this was read from.
    pub(crate) fn successor(&self, path: &Path) -> Result<Option<Self>, ConfigError> {
        let source = read_config(path)?;
        (source != self.source).then(|| Self::parse(path, source)).transpose()
    }

    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    pub(crate) fn parse(path: &Path, source: String) -> Result<Self, ConfigError> {
        let invalid = |at: usize, message: &str| ConfigError::Invalid {
            path: path.to_owned(),
            line: text::line_at(&source, at),
            message: text::suggest_key(message),
        };
        // The parser's own report quotes the line, which may hold a secret.
        let mut config: Self = toml::from_str(&source)
            .map_err(|error| invalid(error.span().map_or(0, |span| span.start), error.message()))?;
        config.providers = merge::with_built_in(std::mem::take(&mut config.entries))
            .map_err(|(at, error)| invalid(at, &error.to_string()))?;
        config.resolve_aliases().map_err(|(name, error)| {
            let quoted = ['"', '\''].map(|quote| source.find(&format!("{quote}{name}{quote}")));
            let at = quoted.into_iter().flatten().min().or_else(|| source.find(&name.to_string()));
            invalid(at.unwrap_or_default(), &error.to_string())
        })?;
        for entry in std::mem::take(&mut config.budget_entries) {
            let at = entry.span().start;
            let line = Line { file: path.into(), number: text::line_at(&source, at) };
            let budget = Budget::of_config(line, entry.into_inner());
            config.budgets.push(budget.map_err(|error| invalid(at, &error.to_string()))?);
        }
        for workspace in config.workspaces.values() {
            workspace
                .get_ref()
                .check()
                .map_err(|error| invalid(workspace.span().start, &error.to_string()))?;
        }
        if let Some(team) = &config.team {
            team.get_ref()
                .check()
                .map_err(|error| invalid(team.span().start, &error.to_string()))?;
        }
        for (name, server) in &config.mcp {
            server.check().map_err(|error| invalid(name.span().start, &error.to_string()))?;
        }
        Ok(Self { parts: Parts::of_toml(&source), source, ..config })
    }

    /// Replaces each alias that the file uses with its model. The error has the alias that is unknown.
    fn resolve_aliases(&mut self) -> Result<(), (ModelId, InvalidModelId)> {
        let resolve = |id: &ModelId| self.aliases.model(id).map_err(|error| (id.clone(), error));
        let of_projects = self.projects.values_mut().flat_map(|project| &mut project.model);
        let named = self.model.iter_mut().chain(&mut self.fallback_models);
        for id in named.chain(&mut self.tools.reflection_model).chain(of_projects) {
            *id = resolve(id)?;
        }
        let prices = self.prices.drain().map(|(id, price)| Ok((resolve(&id)?, price)));
        self.prices = prices.collect::<Result<_, _>>()?;
        let models = self.models.drain().map(|(id, overrides)| Ok((resolve(&id)?, overrides)));
        self.models = models.collect::<Result<_, _>>()?;
        Ok(())
    }

    pub(crate) fn team(&self) -> Option<&TeamSettings> {
        self.team.as_ref().map(Spanned::get_ref)
    }

    pub(crate) fn workspace(&self, name: &str) -> Option<&Workspace> {
        self.workspaces.get(name).map(Spanned::get_ref)
    }

    pub(crate) fn workspace_names(&self) -> impl Iterator<Item = &str> {
        self.workspaces.keys().map(String::as_str)
    }

    /// The projects that a folder is in, from the outermost. A configured workspace gives no folder here.
    pub(crate) fn projects(&self, folder: Option<&Path>) -> impl Iterator<Item = &Project> {
        let folder =
            folder.filter(|_| !self.projects.is_empty()).and_then(|it| it.canonicalize().ok());
        let holds_it =
            move |key: &ProjectPath| folder.as_ref().is_some_and(|it| it.starts_with(&key.path));
        self.projects.iter().filter(move |(key, _)| holds_it(key)).map(|(_, project)| project)
    }

    /// `[shell]`, with what the folder's projects add.
    pub(crate) fn shell(&self, folder: Option<&Path>, is_remote: bool) -> ShellSettings {
        let layers = [&self.shell].into_iter().chain(self.projects(folder).map(|it| &it.shell));
        layers.fold(ShellSettings::default(), |lower, layer| layer.over(lower, is_remote))
    }

    /// The model of the nearest project that names one.
    pub(crate) fn project_model(&self, folder: Option<&Path>) -> Option<ModelId> {
        self.projects(folder).filter_map(|it| it.model.clone()).last()
    }

    /// Only the plugin that an entry names gets that entry's endpoint, and so its key.
    pub(crate) fn provider(&self, plugin: &str, name: &str) -> Option<&Provider> {
        self.providers.iter().find(|provider| provider.plugin == plugin && provider.name == name)
    }

    /// What the config says of a model's window and prices.
    pub(crate) fn of_model(&self, id: &ModelId) -> Configured {
        let named = self.currency.clone().map(|Currency(code)| code);
        Configured {
            overrides: self.models.get(id).copied().unwrap_or_default(),
            price: self.prices.get(id).copied().map(Into::into),
            currency: if self.prices.is_empty() { Some(USD.to_owned()) } else { named },
        }
    }

    pub(crate) fn turn_budget(&self, session: &Limits) -> TurnBudget {
        TurnBudget::new(session, &self.limits, self.daemon.max_frame_bytes.0)
    }

    /// The files that hold providers' keys, which no tool may read.
    pub(crate) fn key_files(&self) -> Vec<PathBuf> {
        let files = self.providers.iter().filter_map(|it| it.setting(|it| &it.api_key_file));
        files.filter_map(|file| file.path.canonicalize().ok()).collect()
    }

    pub(crate) fn for_host(&self) -> turnhouse_host::Settings {
        let mut plugins = BTreeMap::<String, PluginSettings>::new();
        for (Name(id), extension) in &self.extensions {
            let plugin = plugins.entry(id.clone()).or_default();
            plugin.config = extension.config.clone();
            plugin.optional = extension.optional;
            plugin.limits.memory_bytes = extension.memory_bytes;
            plugin.limits.max_processes = extension.max_processes;
        }
        for (name, server) in &self.mcp {
            let PluginSettings { server: entry, limits, .. } =
                plugins.entry(name.get_ref().0.clone()).or_default();
            *entry = Some(server.clone());
            limits.memory_bytes = server.memory_bytes.or(limits.memory_bytes);
            limits.max_processes = server.max_processes.or(limits.max_processes);
        }
        for provider in &self.providers {
            let plugin = plugins.entry(provider.plugin.clone()).or_default();
            plugin.endpoints.push(provider.name.clone());
            // A grant names the secrets that an extension may have, built-in endpoints' too. Only
            // one that the user has given to an endpoint is kept from every other.
            if provider.entry.is_some() {
                plugin.key_variables.extend(provider.secret_variables());
            }
        }
        turnhouse_host::Settings {
            plugins,
            timing: self.daemon.timing(),
            max_frame_bytes: self.daemon.max_frame_bytes.0,
        }
    }

    pub(crate) fn tool_config(&self) -> ToolConfig {
        let rules_at = |path: &Path| {
            let mut rules = self.approval.rules();
            self.projects(Some(path)).for_each(|project| project.add_rules(&mut rules));
            rules
        };
        ToolConfig {
            project_rules: self
                .projects
                .keys()
                .map(|it| (it.path.clone(), rules_at(&it.path)))
                .collect(),
            rules: self.approval.rules(),
            retries: self.tools.retries,
            breaker: self.tools.breaker(),
            record_calls: self.tools.record_calls,
            grace: self.daemon.timing().grace,
            nested: self.nested,
        }
    }
}

/// A missing file reads as an empty one.
pub fn read_config(path: &Path) -> Result<String, ConfigError> {
    match text::read_settings(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        read => read.map_err(|source| ConfigError::Read { path: path.to_owned(), source }),
    }
}
