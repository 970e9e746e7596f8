//! The format of trust.json, and reading and writing it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use turnhouse_home::{Home, files, text};

use super::{
    access::{Access, Sandbox},
    keys::Key,
};
use crate::clock;

const VERSION: u32 = 1;
const UNPINNED: &str = "unpinned";

/// Why trust.json cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TrustFileError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("it is not a JSON object")]
    NotAnObject,
    #[error("{}", text::suggest_key(&.0.to_string()))]
    Malformed(#[from] serde_json::Error),
    #[error("it has format version {0}, and this Turnhouse knows only version {VERSION}")]
    Version(u32),
}

impl TrustFileError {
    pub(crate) fn advice(&self) -> &'static str {
        let usual = "mend it, or start anew with `turnhouse trust reset`";
        match self {
            Self::Read(error) => files::advice(error, usual),
            _ => usual,
        }
    }
}

/// The contents of trust.json.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Trust {
    version: u32,
    pub grants: BTreeMap<String, Grant>,
    /// Keyed by `plugin` or `plugin:provider`.
    pub disabled: BTreeMap<String, Disabled>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub keys: BTreeMap<String, Key>,
}

/// The user's consent to one extension: which files it consists of, and what it may do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub digest: Pin,
    #[serde(flatten)]
    pub access: Access,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_sandbox: bool,
    /// Set by the gate while the policy lists hosts: all of its connections then go through the proxy.
    #[serde(skip)]
    pub proxy_only: bool,
    /// The part of `sandbox` that the user added beyond the manifest. The next grant keeps it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub added: Sandbox,
    /// Where each path in `sandbox` led when the user agreed to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resolved: BTreeMap<String, PathBuf>,
    /// The interpreter's installation, as the user was shown it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub programs: BTreeSet<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// Where the extension's entry in `extensions/` leads, if that is a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<PathBuf>,
    /// The grant of the version that an update replaced, for a rollback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Arc<Grant>>,
    #[serde(default)]
    pub granted_at: String,
    /// Kept, so that saving loses nothing that the user or a later release put here.
    #[serde(flatten)]
    other: Map<String, Value>,
}

/// Where an extension was installed from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// A path, or a URL without its login.
    pub origin: String,
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subdir: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The marketplace that led there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marketplace: Option<String>,
}

/// The files that a grant is for: those with this digest, or any.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Pin {
    Digest(String),
    Unpinned,
}

/// An entry that switches a plugin or a provider off, whatever its grant says.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Disabled {
    pub disabled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl Trust {
    /// Writes an empty file in a home that has recorded nothing yet. In any other home a missing
    /// file is a fault: making a new one would quietly enable whatever had been disabled.
    pub fn create_if_new(home: &Home) -> io::Result<()> {
        let path = home.trust_file();
        let is_due = || home.is_new() && fs::symlink_metadata(&path).is_err();
        if !is_due() {
            return Ok(());
        }
        let _lock = files::lock(&home.lock_file("trust"), clock::LOCK_TIMEOUT)?;
        if is_due() { Self::default().write(&path) } else { Ok(()) }
    }

    pub fn read(path: &Path) -> Result<Self, TrustFileError> {
        Self::parse(&text::settings_bytes(path)?)
    }

    pub(crate) fn parse(saved: &[u8]) -> Result<Self, TrustFileError> {
        let text = text::decode_settings(saved)?;
        // serde would take `[]` for a struct with every field left out.
        if !text.trim_start().starts_with('{') {
            return Err(TrustFileError::NotAnObject);
        }
        // A later format may have keys that we do not know, and those are no mistakes to mend.
        let trust: Self = serde_json::from_str(&text).map_err(|error| match version_of(&text) {
            Some(version) if version != VERSION => TrustFileError::Version(version),
            _ => error.into(),
        })?;
        if trust.version == VERSION {
            Ok(trust)
        } else {
            Err(TrustFileError::Version(trust.version))
        }
    }

    pub(crate) fn write(&self, path: &Path) -> io::Result<()> {
        let text = serde_json::to_string_pretty(self)? + "\n";
        // People link this file into a dotfiles repository; the link should stay one.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        files::replace(&path, text.as_bytes()).or_else(|error| match error.kind() {
            // A full disk must not keep a grant in force. The file's own blocks usually have room,
            // and if this write is cut short, every call is refused.
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded if path.is_file() => {
                let mut file = fs::File::options().write(true).open(&path)?;
                file.write_all(text.as_bytes())?;
                file.set_len(text.len() as u64)
            }
            _ => Err(error),
        })
    }

    /// The entry that disables this plugin or provider, with its reason.
    pub(crate) fn disabled_entry(
        &self,
        plugin: &str,
        provider: Option<&str>,
    ) -> Option<(String, Option<String>)> {
        let provider = provider.map(|provider| format!("{plugin}:{provider}"));
        [Some(plugin.to_owned()), provider].into_iter().flatten().find_map(|target| {
            let entry = self.disabled.get(&target).filter(|entry| entry.disabled)?;
            Some((target, entry.reason.clone()))
        })
    }
}

fn version_of(text: &str) -> Option<u32> {
    serde_json::from_str::<Value>(text).ok()?["version"].as_u64()?.try_into().ok()
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Default for Trust {
    fn default() -> Self {
        Self {
            version: VERSION,
            grants: BTreeMap::new(),
            disabled: BTreeMap::new(),
            keys: BTreeMap::new(),
        }
    }
}

impl Grant {
    pub fn new(digest: Pin, access: Access, no_sandbox: bool) -> Self {
        Self {
            digest,
            access,
            no_sandbox,
            proxy_only: false,
            added: Sandbox::default(),
            resolved: BTreeMap::new(),
            programs: BTreeSet::new(),
            source: None,
            link: None,
            previous: None,
            granted_at: clock::now(),
            other: Map::new(),
        }
    }

    /// Whether it lets the extension use any of the user's files.
    pub fn reaches_files(&self) -> bool {
        let sandbox = &self.access.sandbox;
        self.no_sandbox
            || sandbox.workspace.is_some()
            || !sandbox.read.is_empty()
            || !sandbox.write.is_empty()
    }

    /// Whether it lets the extension change files that are not its own.
    pub fn writes_files(&self) -> bool {
        self.no_sandbox || self.access.sandbox.writes_files()
    }

    /// Whether it lets the extension change anything but its own data.
    pub fn allows_effects(&self) -> bool {
        self.no_sandbox || self.access.sandbox.allows_effects()
    }
}

impl Disabled {
    pub(crate) fn because(reason: Option<String>) -> Self {
        Self { disabled: true, reason, other: Map::new() }
    }
}

impl From<String> for Pin {
    fn from(text: String) -> Self {
        if text == UNPINNED { Self::Unpinned } else { Self::Digest(text) }
    }
}

impl From<Pin> for String {
    fn from(pin: Pin) -> Self {
        pin.to_string()
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Digest(digest) => digest,
            Self::Unpinned => UNPINNED,
        })
    }
}
