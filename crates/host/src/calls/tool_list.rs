//! The tools that extensions offer, and the names that the model knows them by.

use std::{collections::HashSet, sync::Arc};

use sha2::{Digest, Sha256};
use turnhouse_gate::trust::Grant;
use turnhouse_home::text;
use turnhouse_protocol::extension::ToolSpec;

use crate::{extension::registration::Registration, services::nested::may_invoke};

/// The longest tool name that every provider accepts.
const MAX_NAME_BYTES: usize = 64;
/// How much of a name is kept when `_` and eight digits of a hash are added to it.
const STEM_BYTES: usize = MAX_NAME_BYTES - 9;

/// One tool of an extension, as it is offered to the model.
#[derive(Clone, Debug)]
pub struct ExtensionTool {
    pub plugin: String,
    /// The name that the sidecar registered.
    pub(super) own_name: String,
    /// Has the name that the model sees, and is read-only only if the grant allows no effects.
    pub spec: ToolSpec,
    /// Whether its grant reaches files that other tools may use too.
    pub sees_files: bool,
    /// Whether its grant lets it change such files.
    pub writes_files: bool,
    /// Whether its grant lets it call other tools.
    pub may_nest: bool,
    /// Its extension's, for all of its tools.
    pub instructions: Option<Arc<str>>,
}

impl ExtensionTool {
    /// `ID:tool`. Unlike the name that the model sees, this does not depend on other tools.
    pub fn runtime_name(&self) -> String {
        format!("{}:{}", self.plugin, self.own_name)
    }

    /// Whether `registration` has this tool, and it is still read-only if it was offered as such.
    pub(super) fn is_unchanged_in(&self, registration: &Registration) -> bool {
        registration.tools.load().iter().any(|spec| {
            spec.name == self.own_name && (!self.spec.read_only || is_read_only(spec, registration))
        })
    }
}

/// A snapshot of all extensions' tools. Snapshots compare cheaply, and equal ones give the same
/// tools, so one can be the key of a cache.
#[derive(Default, PartialEq)]
pub struct ToolSnapshot(Vec<PluginTools>);

impl ToolSnapshot {
    pub(super) fn add(&mut self, plugin: String, registration: Arc<Registration>) {
        let tools = registration.tools.load_full();
        self.0.push(PluginTools { plugin, registration, tools });
    }

    /// The tools, each under a name of its own that every provider accepts.
    pub fn tools(&self) -> Vec<ExtensionTool> {
        let mut tools: Vec<_> = self.0.iter().flat_map(PluginTools::offered).collect();
        name_for_the_model(&mut tools);
        tools
    }
}

/// One extension's part of a snapshot.
struct PluginTools {
    plugin: String,
    registration: Arc<Registration>,
    /// The registration's tools when the snapshot was taken.
    tools: Arc<Vec<ToolSpec>>,
}

impl PluginTools {
    fn offered(&self) -> impl Iterator<Item = ExtensionTool> {
        let grant = self.registration.grant.as_ref();
        let sees_files = grant.is_some_and(Grant::reaches_files);
        let writes_files = grant.is_some_and(Grant::writes_files);
        let may_nest = grant.is_some_and(may_invoke);
        self.tools.iter().cloned().map(move |mut spec| {
            spec.read_only = is_read_only(&spec, &self.registration);
            ExtensionTool {
                plugin: self.plugin.clone(),
                own_name: spec.name.clone(),
                spec,
                sees_files,
                writes_files,
                may_nest,
                instructions: self.registration.instructions.clone(),
            }
        })
    }
}

impl PartialEq for PluginTools {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.tools, &other.tools)
    }
}

/// A sidecar's claim that a tool is read-only counts only if its grant allows no effects.
fn is_read_only(spec: &ToolSpec, registration: &Registration) -> bool {
    spec.read_only && !registration.grant.as_ref().is_some_and(Grant::allows_effects)
}

/// Whether `plugin` could have a tool that the model knows by one of `names`.
pub(super) fn could_offer(plugin: &str, names: &[String]) -> bool {
    let prefix = sanitize(&format!("{plugin}_"));
    let prefix = text::cut(&prefix, STEM_BYTES);
    names.iter().any(|name| name.starts_with(prefix))
}

/// Names each tool `ID_tool`, with a hash added if that is too long or taken. No built-in tool's
/// name has an underscore but `tool_search`, which gives way.
fn name_for_the_model(tools: &mut [ExtensionTool]) {
    let full_name = |tool: &ExtensionTool| format!("{}_{}", tool.plugin, tool.own_name);
    let mut tools: Vec<_> = tools.iter_mut().collect();
    // A name that is valid as it stands goes first, so that a sanitized one cannot take it.
    tools.sort_by_key(|tool| sanitize(&full_name(tool)) != full_name(tool));
    let mut taken = HashSet::new();
    for tool in tools {
        let mut name = sanitize(&full_name(tool));
        if name.len() > MAX_NAME_BYTES || taken.contains(&name) {
            let hash = Sha256::digest(tool.runtime_name());
            name = format!("{}_{}", text::cut(&name, STEM_BYTES), hex::encode(&hash[..4]));
        }
        taken.insert(name.clone());
        tool.spec.name = name;
    }
}

/// Replaces each character that some provider does not accept in a name with `_`.
pub(crate) fn sanitize(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}
