use turnhouse_host::{ExtensionTool, Host, Scope};
use turnhouse_protocol::{
    api::{ToolInfo, Tools, Unavailable},
    extension::ToolSpec,
};
use turnhouse_tools::{Restrictions, WorkspaceTool, code};

use crate::{Engine, agents, library::Index, memory::MemoryTool, stages::Reach, workflow};

/// The tools that one round shows the model. No other can run.
#[derive(Default)]
pub(crate) struct Offer {
    tools: Vec<Tool>,
    unavailable: Vec<Unavailable>,
}

pub(crate) struct Tool {
    pub(crate) spec: ToolSpec,
    /// `ID:tool` for an extension's, and otherwise the name that the model sees.
    pub(crate) runtime_name: String,
    pub(crate) kind: Kind,
}

pub(crate) enum Kind {
    Workspace(WorkspaceTool),
    Memory(MemoryTool),
    Code,
    Agent,
    Workflow,
    Extension(Box<ExtensionTool>),
}

impl Engine {
    /// The tools of a session with no configured workspace.
    pub async fn tools(&self, wanted: Option<&[String]>) -> Tools {
        let offer =
            Offer::gather(&self.host, wanted, None, &self.library.index(), Scope::NONE).await;
        let describe = |Tool { spec, runtime_name, kind }| {
            let mut info = ToolInfo::default();
            (info.name, info.description, info.input_schema) =
                (spec.name, spec.description, spec.input_schema);
            (info.read_only, info.health) = (spec.read_only, self.health.of(&runtime_name));
            if let Kind::Extension(tool) = kind {
                info.extension = Some(tool.plugin);
            }
            info
        };
        let mut listing = Tools::default();
        (listing.tools, listing.unavailable) =
            (offer.tools.into_iter().map(describe).collect(), offer.unavailable);
        listing
    }
}

impl Offer {
    /// The built-in tools and those of trusted extensions, or only the `wanted` among them.
    pub(crate) async fn gather(
        host: &Host,
        wanted: Option<&[String]>,
        restrictions: Option<&Restrictions>,
        index: &Index,
        scope: Scope<'_>,
    ) -> Self {
        let (from_extensions, unavailable) = host.tools(wanted, scope).await;
        let workspace = WorkspaceTool::offered(restrictions)
            .into_iter()
            .map(|(tool, spec)| (Kind::Workspace(tool), spec));
        let memory = MemoryTool::ALL.map(|tool| (Kind::Memory(tool), tool.spec()));
        let agent = [(Kind::Agent, agents::spec(&index.profiles))];
        let workflow = (!index.workflows.is_empty())
            .then(|| (Kind::Workflow, workflow::spec(&index.workflows)));
        let built_in = workspace.chain(memory).chain(agent).chain(workflow).map(Tool::built_in);
        let from_extensions = from_extensions.into_iter().map(|tool| Tool {
            spec: tool.spec.clone(),
            runtime_name: tool.runtime_name(),
            kind: Kind::Extension(tool.into()),
        });
        let is_wanted = |tool: &Tool| wanted.is_none_or(|names| names.contains(&tool.spec.name));
        let mut tools: Vec<_> = built_in.chain(from_extensions).filter(is_wanted).collect();
        let code = Tool::built_in((Kind::Code, code::spec(tools.iter().map(|tool| &tool.spec))));
        if is_wanted(&code) {
            let built_in = tools.partition_point(|tool| !matches!(tool.kind, Kind::Extension(_)));
            tools.insert(built_in, code);
        }
        Self { tools, unavailable }
    }

    pub(crate) fn within(mut self, reach: Reach) -> Self {
        let inspects = |tool: &Tool| {
            matches!(tool.kind, Kind::Workspace(WorkspaceTool::Command))
                || (tool.spec.read_only && !tool.delegates())
        };
        self.tools.retain(|tool| matches!(reach, Reach::Everything) || inspects(tool));
        self
    }

    pub(crate) fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter()
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.spec.name == name || tool.runtime_name == name)
    }

    /// What a provider is told of each tool, which is not how it is dispatched.
    pub(crate) fn for_provider(&self) -> Vec<ToolSpec> {
        let shown = |Tool { spec, .. }: &Tool| {
            ToolSpec::new(&spec.name, &spec.description, spec.input_schema.clone().into())
        };
        self.tools.iter().map(shown).collect()
    }
}

impl Tool {
    fn built_in((kind, spec): (Kind, ToolSpec)) -> Self {
        Self { runtime_name: spec.name.clone(), spec, kind }
    }

    /// Whether a call that may already have run can be made again.
    pub(crate) fn is_repeatable(&self) -> bool {
        !self.delegates() && (self.spec.read_only || self.spec.idempotent)
    }

    fn delegates(&self) -> bool {
        matches!(self.kind, Kind::Code | Kind::Agent | Kind::Workflow)
    }
}
