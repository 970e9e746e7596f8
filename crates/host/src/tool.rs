//! The tools that extensions register.

use std::collections::HashSet;

use futures_util::future::join_all;
use sha2::{Digest, Sha256};
use turnhouse_home::text;
use turnhouse_protocol::{
    Block, Method,
    api::Unavailable,
    extension::{TOOL_PROGRESS, ToolCall, ToolOutput, ToolProgress, ToolSpec},
};
use turnhouse_rpc::Listener;

use crate::{
    Fault, Host, HostError,
    manifest::REGISTER_TOOLS,
    reply::nests_too_deep,
    request::{self, Slot},
    sidecar::Sidecar,
};

const MAX_NAME_BYTES: usize = 64;
/// What is left of a name that needs a hash to keep it apart.
const STEM_BYTES: usize = MAX_NAME_BYTES - 9;
const MAX_PROGRESS_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct ExtensionTool {
    pub plugin: String,
    /// The name that the sidecar registered.
    pub own_name: String,
    /// As the model sees it, and read-only only if the grant bears that out.
    pub spec: ToolSpec,
}

/// Room in a sidecar for one tool call.
pub struct ToolSlot {
    slot: Slot,
    own_name: String,
}

impl Host {
    /// Every trusted extension's tools. With `wanted`, starts only extensions that could have one
    /// of those names.
    pub async fn tools(&self, wanted: Option<&[String]>) -> (Vec<ExtensionTool>, Vec<Unavailable>) {
        let mut ids = match self.granted(REGISTER_TOOLS) {
            Ok(ids) => ids,
            Err(refusal) => return (Vec::new(), vec![Unavailable::new("trust.json", refusal)]),
        };
        ids.retain(|id| {
            let prefix = clean(&format!("{id}_"));
            let prefix = text::cut(&prefix, STEM_BYTES);
            wanted.is_none_or(|names| names.iter().any(|name| name.starts_with(prefix)))
        });
        let (mut tools, mut unavailable) = (Vec::new(), Vec::new());
        for (id, started) in
            ids.iter().zip(join_all(ids.iter().map(|id| self.sidecar(id, None))).await)
        {
            match started {
                Ok(sidecar) => tools.extend(tools_of(&sidecar)),
                Err(error) => unavailable.push(Unavailable::new(id, error)),
            }
        }
        name_for_the_model(&mut tools);
        (tools, unavailable)
    }

    /// Waits for room in the tool's sidecar, which must be trusted when the wait is over too.
    pub async fn reserve_tool(&self, tool: &ExtensionTool) -> Result<ToolSlot, HostError> {
        let slot = self.slot(&*self.sidecar(&tool.plugin, None).await?).await?;
        self.context.gate.check(&tool.plugin, None)?;
        Ok(ToolSlot { slot, own_name: tool.own_name.clone() })
    }
}

impl ToolSlot {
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
        call.name = self.own_name;
        let id = self.slot.sidecar_id().to_owned();
        let result = self.slot.call(ToolCall::NAME, &call, Some(listener)).await?;
        let refuse = |reason| Err(HostError::sidecar(&id, Fault::BadReply(reason), None));
        if nests_too_deep(&result) {
            return refuse("is nested too deeply");
        }
        let output: ToolOutput = request::parse(&id, &result)?;
        if output.content.blocks().iter().all(Block::is_plain) {
            Ok(output)
        } else {
            refuse("has a block that is neither text nor an image")
        }
    }
}

fn tools_of(sidecar: &Sidecar) -> impl Iterator<Item = ExtensionTool> {
    let has_effects =
        sidecar.grant.as_ref().is_some_and(|grant| grant.access.sandbox.allows_effects());
    sidecar.capabilities.tools.iter().cloned().map(move |mut spec| {
        spec.read_only &= !has_effects;
        ExtensionTool { plugin: sidecar.process.id.clone(), own_name: spec.name.clone(), spec }
    })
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
            let hash = Sha256::digest(format!("{}:{}", tool.plugin, tool.own_name));
            name = format!("{}_{}", text::cut(&name, STEM_BYTES), hex::encode(&hash[..4]));
        }
        taken.insert(name.clone());
        tool.spec.name = name;
    }
}

fn clean(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}
