//! config.toml. `config/config.toml` in the repository explains every key.

pub(crate) mod built_in;
mod providers;
mod tools;

use std::{
    collections::{BTreeMap, HashMap},
    io,
    num::{NonZeroU16, NonZeroU32, NonZeroU64, NonZeroUsize},
    path::{Path, PathBuf},
    time::Duration,
};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;
use turnhouse_catalogue::{Configured, ConfiguredPrice, Overrides, USD};
use turnhouse_engine::{AgentLimits, Budget, NestedLimits, Rules};
use turnhouse_home::{Home, text};
use turnhouse_host::{PluginSettings, Timing, manifest::is_segment, mcp::McpServer};
use turnhouse_protocol::{Limits, ModelId};
use turnhouse_tools::remote::{Node, NodePolicy};

pub(crate) use self::providers::Provider;
use self::tools::{Shell, Tools, Workspace};

/// A process needs a moment between its start and its first request.
const SHORTEST_IDLE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{}, line {line}: {message}", path.display())]
    Invalid { path: PathBuf, line: usize, message: String },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ValueError {
    #[error("base_url must be a URL that starts with http:// or https://")]
    Url,
    #[error("api_key_env takes the name of an environment variable, such as LAB_KEY, not the key")]
    Variable,
    #[error("a name must be 1 to 64 bytes with no colon or space")]
    Name,
    #[error("max_frame_bytes must be from 65536 to 1073741824")]
    FrameSize,
    #[error("with `via`, root is a path on the other machine, and must start with /")]
    RemoteRoot,
    #[error("node_command and silence_ms are for a workspace that has `via`")]
    NoVia,
    #[error("a command is a list of words, such as [\"cargo\", \"test\"]")]
    Command,
    #[error("currency is a code of three capital letters, such as \"USD\" or \"EUR\"")]
    Currency,
    #[error(
        "a header's name has no space or colon, and is not one that frames the request, such as \
         Host or Content-Length"
    )]
    HeaderName,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) model: Option<ModelId>,
    pub(crate) fallback_models: Vec<ModelId>,
    pub(crate) limits: Limits,
    pub(crate) daemon: Daemon,
    pub(crate) retention: Retention,
    approval: Rules,
    pub(crate) tools: Tools,
    shell: Shell,
    nested: NestedLimits,
    code: turnhouse_tools::code::Limits,
    agents: AgentLimits,
    #[schemars(with = "BTreeMap<String, Workspace>")]
    workspaces: BTreeMap<String, Spanned<Workspace>>,
    node: NodePolicy,
    /// Of `prices`.
    currency: Option<Currency>,
    prices: HashMap<ModelId, ConfiguredPrice>,
    models: HashMap<ModelId, Overrides>,
    // As they are written. Loading moves them to `providers`.
    #[serde(rename = "providers")]
    #[schemars(with = "BTreeMap<String, providers::Entry>")]
    entries: BTreeMap<Spanned<Name>, providers::Entry>,
    #[serde(skip)]
    pub(crate) providers: Vec<Provider>,
    extensions: BTreeMap<Name, Extension>,
    #[schemars(with = "BTreeMap<String, McpServer>")]
    mcp: BTreeMap<Spanned<Name>, McpServer>,
    /// The text that this was read from.
    #[serde(skip)]
    source: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Daemon {
    pub(crate) drain_ms: Milliseconds,
    grace_ms: Milliseconds,
    handshake_ms: Milliseconds,
    start_wait_ms: Milliseconds,
    pub(crate) hook_ms: Milliseconds,
    idle_stop_ms: Milliseconds,
    pub(crate) max_frame_bytes: FrameSize,
    pub(crate) relay_bytes: usize,
    pub(crate) max_connections: NonZeroU32,
    pub(crate) max_subscriptions: u32,
    pub(crate) max_queued_turns: usize,
    pub(crate) audit_rotate_bytes: NonZeroU64,
    pub(crate) log_rotate_bytes: NonZeroUsize,
}

impl Default for Daemon {
    fn default() -> Self {
        Self {
            drain_ms: Milliseconds(2000),
            grace_ms: Milliseconds(2000),
            handshake_ms: Milliseconds(10_000),
            start_wait_ms: Milliseconds(3000),
            hook_ms: Milliseconds(5000),
            idle_stop_ms: Milliseconds(300_000),
            max_frame_bytes: FrameSize(32 << 20),
            relay_bytes: 1 << 20,
            max_connections: const { NonZeroU32::new(512).unwrap() },
            max_subscriptions: 4096,
            max_queued_turns: 64,
            audit_rotate_bytes: const { NonZeroU64::new(64 << 20).unwrap() },
            log_rotate_bytes: const { NonZeroUsize::new(8 << 20).unwrap() },
        }
    }
}

/// What is not set is kept for ever.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Retention {
    pub(crate) sessions_days: Option<NonZeroU16>,
    pub(crate) spill_days: Option<NonZeroU16>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Extension {
    config: Map<String, Value>,
    optional: bool,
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

/// What this machine allows a daemon that uses it as a node.
pub fn node_config(home: &Home) -> Result<Node, ConfigError> {
    let config = Config::load(&home.config_file())?;
    Ok(Node { home: home.clone(), key_files: config.key_files(), policy: config.node })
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

    /// The keys that differ in `other`, and that a daemon reads only as it starts.
    pub(crate) fn fixed_at_start(&self, other: &Self) -> Vec<String> {
        let (old, new) = (&self.daemon, &other.daemon);
        let keys = [
            ("max_connections", old.max_connections != new.max_connections),
            ("audit_rotate_bytes", old.audit_rotate_bytes != new.audit_rotate_bytes),
            ("log_rotate_bytes", old.log_rotate_bytes != new.log_rotate_bytes),
        ];
        keys.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key.to_owned()).collect()
    }

    fn parse(path: &Path, source: String) -> Result<Self, ConfigError> {
        let invalid = |at: usize, message: &str| ConfigError::Invalid {
            path: path.to_owned(),
            line: text::line_at(&source, at),
            message: text::suggest_key(message),
        };
        // The parser's own report quotes the line, which may hold a secret.
        let mut config: Self = toml::from_str(&source)
            .map_err(|error| invalid(error.span().map_or(0, |span| span.start), error.message()))?;
        config.providers = providers::with_built_in(std::mem::take(&mut config.entries))
            .map_err(|(at, error)| invalid(at, &error.to_string()))?;
        for workspace in config.workspaces.values() {
            workspace
                .get_ref()
                .check()
                .map_err(|error| invalid(workspace.span().start, &error.to_string()))?;
        }
        for (name, server) in &config.mcp {
            server.check().map_err(|error| invalid(name.span().start, &error.to_string()))?;
        }
        Ok(Self { source, ..config })
    }

    pub(crate) fn workspace(&self, name: &str) -> Option<&Workspace> {
        self.workspaces.get(name).map(Spanned::get_ref)
    }

    pub(crate) fn workspace_names(&self) -> impl Iterator<Item = &str> {
        self.workspaces.keys().map(String::as_str)
    }

    /// Only the plugin that an entry names gets that entry's endpoint, and so its key.
    pub(crate) fn provider(&self, plugin: &str, name: &str) -> Option<&Provider> {
        self.providers.iter().find(|provider| provider.plugin == plugin && provider.name == name)
    }

    pub(crate) fn of_model(&self, id: &ModelId) -> Configured {
        let named = self.currency.clone().map(|Currency(code)| code);
        Configured {
            overrides: self.models.get(id).copied().unwrap_or_default(),
            price: self.prices.get(id).copied(),
            currency: if self.prices.is_empty() { Some(USD.to_owned()) } else { named },
        }
    }

    pub(crate) fn budget(&self, session: &Limits) -> Budget {
        Budget::new(session, &self.limits, self.daemon.max_frame_bytes.0)
    }

    pub(crate) fn key_files(&self) -> Vec<PathBuf> {
        let files = self.providers.iter().filter_map(|it| it.setting(|it| &it.api_key_file));
        files.filter_map(|file| file.path.canonicalize().ok()).collect()
    }

    pub(crate) fn for_host(&self) -> turnhouse_host::Settings {
        let mut plugins = BTreeMap::<String, PluginSettings>::new();
        for (Name(id), extension) in &self.extensions {
            let plugin = plugins.entry(id.clone()).or_default();
            (plugin.config, plugin.optional) = (extension.config.clone(), extension.optional);
        }
        for (name, server) in &self.mcp {
            plugins.entry(name.get_ref().0.clone()).or_default().server = Some(server.clone());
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
            timing: Timing {
                handshake: self.daemon.handshake_ms.duration(),
                start_wait: self.daemon.start_wait_ms.duration(),
                hook: self.daemon.hook_ms.duration(),
                grace: self.daemon.grace_ms.duration(),
                idle_stop: self.daemon.idle_stop_ms.duration().max(SHORTEST_IDLE),
            },
            max_frame_bytes: self.daemon.max_frame_bytes.0,
        }
    }
}

/// No file is an empty one.
pub fn read_config(path: &Path) -> Result<String, ConfigError> {
    match text::read_settings(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        read => read.map_err(|source| ConfigError::Read { path: path.to_owned(), source }),
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub(crate) struct Milliseconds(u32);

impl Milliseconds {
    pub(crate) fn duration(self) -> Duration {
        Duration::from_millis(self.0.into())
    }
}

/// A value that is checked as it is parsed, so that the error has its line.
macro_rules! checked {
    ($name:ident($inner:ty as $written:literal), $error:ident, $is_valid:expr) => {
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
        #[serde(try_from = $written)]
        pub(crate) struct $name(pub(crate) $inner);

        impl TryFrom<$inner> for $name {
            type Error = ValueError;

            fn try_from(value: $inner) -> Result<Self, ValueError> {
                if $is_valid(&value) { Ok(Self(value)) } else { Err(ValueError::$error) }
            }
        }
    };
}

checked!(Words(Vec<String> as "Vec<String>"), Command, |words: &[String]| !words.is_empty());
checked!(Name(String as "String"), Name, is_segment);
checked!(BaseUrl(String as "String"), Url, is_http_url);
checked!(Variable(String as "String"), Variable, is_variable_name);
checked!(Currency(String as "String"), Currency, is_currency_code);
checked!(HeaderName(String as "String"), HeaderName, is_header_name);
checked!(FrameSize(usize as "usize"), FrameSize, |bytes| (1 << 16..=1 << 30).contains(bytes));

fn is_http_url(url: &str) -> bool {
    url.parse::<http::Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")))
}

fn is_currency_code(code: &str) -> bool {
    code.len() == 3 && code.bytes().all(|byte| byte.is_ascii_uppercase())
}

fn is_header_name(name: &str) -> bool {
    let framing = ["host", "content-length", "content-type", "transfer-encoding", "connection"];
    name.parse::<http::HeaderName>().is_ok_and(|name| !framing.contains(&name.as_str()))
}

fn is_variable_name(name: &str) -> bool {
    let has = |such: fn(&u8) -> bool| name.as_bytes().iter().any(such);
    let looks_like_a_key =
        name.len() > 24 && has(u8::is_ascii_lowercase) && has(u8::is_ascii_digit);
    !looks_like_a_key
        && name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
