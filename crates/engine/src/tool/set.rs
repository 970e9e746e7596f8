//! The tools of a round.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use jsonschema::Validator;
use turnhouse_host::ShownTools;
use turnhouse_protocol::extension::ToolSpec;
use turnhouse_workspace::{Target, Workspace};

use super::{
    call::Input,
    definition::{Definition, Tool, whole_input},
};
use crate::{running::RunningTurn, schema, size::Size};

/// Where a turn's tools come from. It is asked before each round, since extensions' can change.
pub trait ToolSource: Send + Sync {
    /// It should give the same `Arc` for as long as nothing changes, so that nothing is encoded or
    /// compiled again.
    fn tools<'a>(&'a self, turn: &'a RunningTurn) -> BoxFuture<'a, Arc<ToolSet>>;
}

/// The only tools that a round can run, in the order that the model is shown them.
#[derive(Default)]
pub struct ToolSet {
    tools: Vec<Registered>,
    encoded: OnceLock<Encoded>,
}

/// A tool, with its definition.
pub struct Registered {
    pub definition: Definition,
    pub(crate) tool: Box<dyn Tool>,
    validator: OnceLock<Option<Validator>>,
}

/// Tools as a request has them.
pub(crate) struct Encoded {
    pub(crate) json: ShownTools,
    pub(crate) size: Size,
}

impl ToolSet {
    pub fn new(tools: Vec<Registered>) -> Self {
        Self { tools, encoded: OnceLock::new() }
    }

    pub fn all(&self) -> &[Registered] {
        &self.tools
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Registered> {
        self.tools.iter().find(|it| it.spec().name == name || it.definition.runtime_name == name)
    }

    pub(crate) fn encoded(&self) -> &Encoded {
        self.encoded.get_or_init(|| Encoded::new(&self.tools))
    }
}

impl Registered {
    pub fn new(definition: Definition, tool: impl Tool + 'static) -> Self {
        Self { definition, tool: Box::new(tool), validator: OnceLock::new() }
    }

    pub fn spec(&self) -> &ToolSpec {
        &self.definition.spec
    }

    /// A provider is not told how a tool is dispatched.
    pub(crate) fn for_provider(&self) -> ToolSpec {
        let ToolSpec { name, description, input_schema, .. } = self.spec();
        ToolSpec::new(name, description, input_schema.clone().into())
    }

    /// None if its schema is itself faulty.
    pub(crate) fn validator(&self) -> Option<&Validator> {
        self.validator.get_or_init(|| schema::compile(&self.spec().input_schema).ok()).as_ref()
    }

    pub(crate) fn target(&self, input: &Input, workspace: &Workspace) -> Target {
        self.tool.target(input, workspace).unwrap_or_else(|| whole_input(input))
    }
}

impl Encoded {
    pub(crate) fn new<'a>(tools: impl IntoIterator<Item = &'a Registered>) -> Self {
        let specs: Vec<_> = tools.into_iter().map(Registered::for_provider).collect();
        let json = ShownTools::new(&specs);
        Self { size: Size::of(&json), json }
    }
}
