//! The tools that extensions register.

use std::{collections::HashSet, sync::Arc};

use futures_util::future::join_all;
use sha2::{Digest, Sha256};
use turnhouse_gate::{Refusal, trust::Grant};
use turnhouse_home::text;
use turnhouse_process::sandbox::looks_like_denial;
use turnhouse_protocol::{
    Block, Method,
    api::Unavailable,
    extension::{TOOL_PROGRESS, ToolCall, ToolOutput, ToolProgress, ToolSpec},
};
use turnhouse_rpc::Listener;

use crate::{
    Fault, HeldSlot, Host, HostError, NestedRequests, Scope,
    extension::Catalogue,
    manifest::{Protocol, permission::REGISTER_TOOLS},
    nested::Registration,
    reply::json_nests_too_deep,
    request::Slot,
    v1,
};

const MAX_NAME_BYTES: usize = 64;
/// What is left of a name that needs a hash to keep it apart.
const STEM_BYTES: usize = MAX_NAME_BYTES - 9;
const MAX_PROGRESS_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct ExtensionTool {
    pub plugin: String,
    /// The name that the sidecar registered.
    own_name: String,
    /// As the model sees it, and read-only only if the grant bears that out.
    pub spec: ToolSpec,
    /// Its grant reaches files that other tools may use too.
    pub sees_files: bool,
    /// Its grant lets it call other tools.
    pub may_nest: bool,
}

impl ExtensionTool {
    /// `ID:tool`, which needs no cleaning and so never changes.
    pub fn runtime_name(&self) -> String {
        format!("{}:{}", self.plugin, self.own_name)
    }
}

/// The tools that extensions have at one moment. Two that are equal give the same tools.
#[derive(Default, PartialEq)]
pub struct Stock(Vec<Shelf>);

struct Shelf {
    plugin: String,
    catalogue: Arc<Catalogue>,
    tools: Arc<Vec<ToolSpec>>,
}

impl PartialEq for Shelf {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.tools, &other.tools)
    }
}

impl Stock {
    pub fn tools(&self) -> Vec<ExtensionTool> {
        let mut tools: Vec<_> = self.0.iter().flat_map(tools_of).collect();
        name_for_the_model(&mut tools);
        tools
    }
}

/// Room in a sidecar for one tool call.
pub struct ToolSlot {
    slot: Slot,
    own_name: String,
    as_parent: Option<Registration>,
}

impl Host {
    /// Every trusted extension's tools, and the extensions that are left out.
    ///
    /// With `wanted`, it starts only those that could have one of these names. A turn that wants
    /// nothing in particular goes on without one that is slow to start.
    pub async fn tools(
        &self,
        wanted: Option<&[String]>,
        scope: Scope<'_>,
    ) -> (Stock, Vec<Unavailable>) {
        let mut ids = match self.granted(|grant| grant.access.permissions.contains(REGISTER_TOOLS))
        {
            Ok(ids) => ids,
            Err(refusal) => {
                return (Stock::default(), vec![Unavailable::new("trust.json", refusal)]);
            }
        };
        ids.retain(|id| {
            let prefix = clean(&format!("{id}_"));
            let prefix = text::cut(&prefix, STEM_BYTES);
            wanted.is_none_or(|names| names.iter().any(|name| name.starts_with(prefix)))
        });
        let hurried = wanted.is_none() && scope.session_id.is_some();
        let catalogues =
            join_all(ids.iter().map(|id| self.tool_catalogue(id, hurried, scope))).await;
        let (mut shelves, mut unavailable) = (Vec::new(), Vec::new());
        for (id, catalogue) in ids.iter().zip(catalogues) {
            match catalogue {
                Ok(catalogue) => {
                    shelves.push(Shelf {
                        plugin: id.clone(),
                        tools: catalogue.tools.load_full(),
                        catalogue,
                    });
                }
                Err(error) => {
                    if !matches!(error, HostError::Refused(Refusal::Disabled { .. })) {
                        (scope.notice)(id, format!("going on without the tools of {id}: {error}"));
                    }
                    unavailable.push(Unavailable::new(id, error));
                }
            }
        }
        (Stock(shelves), unavailable)
    }

    async fn tool_catalogue(
        &self,
        id: &str,
        hurried: bool,
        scope: Scope<'_>,
    ) -> Result<Arc<Catalogue>, HostError> {
        let trusted = self.trusted(id, None, scope)?;
        if hurried { trusted.catalogue_soon(scope).await } else { trusted.catalogue(scope).await }
    }

    /// Waits for room in the tool's sidecar, which must be trusted when the wait is over too.
    pub async fn reserve_tool(
        &self,
        tool: &ExtensionTool,
        scope: Scope<'_>,
    ) -> Result<ToolSlot, HostError> {
        let (slot, catalogue) =
            self.slot(self.sidecar(&tool.plugin, None, scope).await?, scope).await?;
        self.context.gate.check(&tool.plugin, None)?;
        // The call was approved as it was offered, and the sidecar may have been replaced since.
        let is_as_offered = |now: &ToolSpec| {
            now.name == tool.own_name && is_read_only(now, &catalogue) >= tool.spec.read_only
        };
        if !catalogue.tools.load().iter().any(is_as_offered) {
            return Err(slot.process.extension.fault(Fault::ToolChanged, None));
        }
        Ok(ToolSlot { slot, own_name: tool.own_name.clone(), as_parent: None })
    }
}

/// A result need not say whose it is, but if it does, it must be right.
#[derive(serde::Deserialize)]
struct Identity {
    call_id: Option<String>,
    session_id: Option<String>,
}

impl ToolSlot {
    /// Lets the call make `tools.*` requests, if its grant does too.
    pub fn nested_requests(&mut self, max_message_bytes: usize) -> NestedRequests {
        let (registration, requests) =
            self.slot.process.register_parent(self.slot.id, max_message_bytes);
        self.as_parent = Some(registration);
        requests
    }

    pub fn held(&self) -> HeldSlot {
        HeldSlot(self.slot.process.clone())
    }

    /// Resolves when the sidecar has stopped working on the call, which a cancel does not await.
    pub fn stopped(&self) -> impl Future<Output = ()> + use<> {
        self.slot.stopped()
    }

    /// `show_progress` must not wait. Dropping the future cancels the call.
    pub async fn call(
        self,
        mut call: ToolCall,
        mut show_progress: impl FnMut(String) + Send + 'static,
    ) -> Result<ToolOutput, HostError> {
        let listener: Listener = Box::new(move |method, params| {
            if let (TOOL_PROGRESS, Ok(progress)) =
                (method, serde_json::from_str::<ToolProgress>(params.get()))
            {
                show_progress(text::cut(&progress.message, MAX_PROGRESS_BYTES).to_owned());
            }
        });
        let _as_parent = self.as_parent;
        call.name = self.own_name;
        let process = self.slot.process.clone();
        let params = v1::adapt(process.protocol, &call, &v1::TOOL_CALL_KEYS);
        let result = self.slot.call(ToolCall::NAME, &params, Some(listener)).await?;
        if process.protocol == Protocol::V1 {
            return Ok(v1::tool_output(&process.parse(&result)?));
        }
        let refuse = |reason| Err(process.extension.fault(Fault::BadReply(reason), None));
        if json_nests_too_deep(&result) {
            return refuse("is nested too deeply");
        }
        let Identity { call_id, session_id } = process.parse(&result)?;
        if call_id.is_some_and(|id| id != call.call_id)
            || session_id.is_some_and(|id| Some(id) != call.session_id)
        {
            return refuse("names another call");
        }
        let output: ToolOutput = process.parse(&result)?;
        let error =
            Some(&output).filter(|output| output.is_error).map(|output| output.content.text());
        if let Some(denial) =
            error.iter().flat_map(|error| error.lines()).rfind(|line| looks_like_denial(line))
        {
            process.extension.logbook.note(format_args!("{} failed: {denial}", call.name));
        }
        if output.content.blocks().iter().all(Block::is_plain) {
            Ok(output)
        } else {
            refuse("has a block that is neither text nor an image nor a PDF")
        }
    }
}

fn tools_of(Shelf { plugin, catalogue, tools }: &Shelf) -> impl Iterator<Item = ExtensionTool> {
    let sees_files = catalogue.grant.as_ref().is_some_and(Grant::reaches_files);
    let may_nest = catalogue.grant.as_ref().is_some_and(crate::nested::may_invoke);
    tools.iter().cloned().map(move |mut spec| {
        spec.read_only = is_read_only(&spec, catalogue);
        ExtensionTool {
            plugin: plugin.clone(),
            own_name: spec.name.clone(),
            spec,
            sees_files,
            may_nest,
        }
    })
}

fn is_read_only(spec: &ToolSpec, catalogue: &Catalogue) -> bool {
    spec.read_only && !catalogue.grant.as_ref().is_some_and(Grant::allows_effects)
}

/// Gives each tool the name `ID_tool`, as every provider's rules allow it. A built-in name has no
/// underscore, so none is taken.
fn name_for_the_model(tools: &mut [ExtensionTool]) {
    let full_name = |tool: &ExtensionTool| format!("{}_{}", tool.plugin, tool.own_name);
    let mut tools: Vec<_> = tools.iter_mut().collect();
    // A name that needs no cleaning has the first claim to itself.
    tools.sort_by_key(|tool| clean(&full_name(tool)) != full_name(tool));
    let mut taken = HashSet::new();
    for tool in tools {
        let mut name = clean(&full_name(tool));
        if name.len() > MAX_NAME_BYTES || taken.contains(&name) {
            let hash = Sha256::digest(tool.runtime_name());
            name = format!("{}_{}", text::cut(&name, STEM_BYTES), hex::encode(&hash[..4]));
        }
        taken.insert(name.clone());
        tool.spec.name = name;
    }
}

pub(crate) fn clean(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}
