use turnhouse_host::{ExtensionTool, Host, Scope};
use turnhouse_protocol::{
    api::{ToolInfo, Tools, Unavailable},
    extension::ToolSpec,
};
use turnhouse_tools::WorkspaceTool;

/// The tools that one round shows the model. No other can run.
#[derive(Default)]
pub struct Offer {
    tools: Vec<Tool>,
    unavailable: Vec<Unavailable>,
}

pub(crate) enum Tool {
    Workspace(WorkspaceTool, ToolSpec),
    Extension(ExtensionTool),
}

impl Offer {
    /// The built-in tools and those of trusted extensions, or only the `wanted` among them.
    pub async fn gather(host: &Host, wanted: Option<&[String]>, scope: Scope<'_>) -> Self {
        let (from_extensions, unavailable) = host.tools(wanted, scope).await;
        let built_in = WorkspaceTool::ALL.map(|tool| Tool::Workspace(tool, tool.spec()));
        let tools = built_in.into_iter().chain(from_extensions.into_iter().map(Tool::Extension));
        let tools =
            tools.filter(|tool| wanted.is_none_or(|names| names.contains(&tool.spec().name)));
        Self { tools: tools.collect(), unavailable }
    }

    pub fn into_listing(self) -> Tools {
        let mut listing = Tools::default();
        listing.tools = self.tools.iter().map(Tool::info).collect();
        listing.unavailable = self.unavailable;
        listing
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.spec().name == name || tool.runtime_name() == name)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().map(|tool| tool.spec().name.as_str())
    }

    /// What a provider is told of each tool, which is not how it is dispatched.
    pub(crate) fn for_provider(&self) -> Vec<ToolSpec> {
        let shown = |spec: &ToolSpec| {
            ToolSpec::new(&spec.name, &spec.description, spec.input_schema.clone().into())
        };
        self.tools.iter().map(Tool::spec).map(shown).collect()
    }
}

impl Tool {
    pub(crate) fn spec(&self) -> &ToolSpec {
        match self {
            Self::Workspace(_, spec) => spec,
            Self::Extension(tool) => &tool.spec,
        }
    }

    pub(crate) fn runtime_name(&self) -> String {
        match self {
            Self::Workspace(_, spec) => spec.name.clone(),
            Self::Extension(tool) => tool.runtime_name(),
        }
    }

    fn info(&self) -> ToolInfo {
        let ToolSpec { name, description, input_schema, read_only, .. } = self.spec().clone();
        let mut info = ToolInfo::default();
        (info.name, info.description, info.input_schema) = (name, description, input_schema);
        info.read_only = read_only;
        if let Self::Extension(tool) = self {
            info.extension = Some(tool.plugin.clone());
        }
        info
    }
}
