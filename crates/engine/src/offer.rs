//! The tools on offer in a round.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
};

use jsonschema::Validator;
use parking_lot::Mutex;
use turnhouse_host::{ExtensionTool, Scope, ShownTools, Stock};
use turnhouse_protocol::{
    api::{ToolInfo, Tools},
    extension::ToolSpec,
};
use turnhouse_tools::{Restrictions, WorkspaceTool, code};

use crate::{
    Engine, agents,
    context::Size,
    library::Index,
    memory::MemoryTool,
    rejection::{Exclusion, fingerprint},
    schema,
    stages::Reach,
    workflow,
};

const OFFERS_KEPT: usize = 8;
const MAX_NAMES_IN_A_NOTICE: usize = 8;

/// The tools of one round. No other can run. One that the model's server will not take is not shown
/// to it, but can still be called through `code`.
#[derive(Default)]
pub(crate) struct Offer {
    tools: Vec<Tool>,
    pub(crate) shown: ShownTools,
    pub(crate) size: Size,
    /// What the user is told of the tools that are not shown.
    pub(crate) notices: Vec<String>,
}

pub(crate) struct Tool {
    pub(crate) spec: ToolSpec,
    /// `ID:tool` for an extension's, and otherwise the name that the model sees.
    pub(crate) runtime_name: String,
    pub(crate) kind: Kind,
    is_shown: bool,
    validator: OnceLock<Option<Validator>>,
}

pub(crate) enum Kind {
    Workspace(WorkspaceTool),
    Memory(MemoryTool),
    Code,
    Agent,
    Workflow,
    Extension(Box<ExtensionTool>),
}

/// All that an offer depends on.
#[derive(PartialEq)]
pub(crate) struct Makings {
    pub(crate) stock: Stock,
    pub(crate) wanted: Option<Vec<String>>,
    pub(crate) restrictions: Option<Restrictions>,
    pub(crate) index: Arc<Index>,
    pub(crate) reach: Reach,
    pub(crate) rejected: Exclusion,
}

/// The offers that were used last, newest first. Most rounds of most sessions make the same one.
#[derive(Default)]
pub struct Offers(Mutex<VecDeque<(Makings, Arc<Offer>)>>);

impl Offers {
    pub(crate) fn of(&self, makings: Makings) -> Arc<Offer> {
        let mut kept = self.0.lock();
        let known = kept.iter().position(|(known, _)| *known == makings);
        let known = known.and_then(|at| kept.remove(at));
        let offer = known.map_or_else(|| Offer::new(&makings).into(), |(_, offer)| offer);
        kept.truncate(OFFERS_KEPT - 1);
        kept.push_front((makings, offer.clone()));
        offer
    }
}

impl Engine {
    /// The tools of a session with no configured workspace.
    pub async fn tools(&self, wanted: Option<&[String]>) -> Tools {
        let (stock, unavailable) = self.host.tools(wanted, Scope::NONE).await;
        let offer = Offer::new(&Makings {
            stock,
            wanted: wanted.map(Vec::from),
            restrictions: None,
            index: self.library.index().into(),
            reach: Reach::Everything,
            rejected: Exclusion::default(),
        });
        let describe = |Tool { spec, runtime_name, kind, .. }| {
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
            (offer.tools.into_iter().map(describe).collect(), unavailable);
        listing
    }
}

impl Offer {
    /// The built-in tools and those of trusted extensions, or only the `wanted` among them.
    fn new(Makings { stock, wanted, restrictions, index, reach, rejected }: &Makings) -> Self {
        let workspace = WorkspaceTool::offered(restrictions.as_ref())
            .into_iter()
            .map(|(tool, spec)| (Kind::Workspace(tool), spec));
        let memory = MemoryTool::ALL.map(|tool| (Kind::Memory(tool), tool.spec()));
        let agent = [(Kind::Agent, agents::spec(&index.profiles))];
        let workflow = (!index.workflows.is_empty())
            .then(|| (Kind::Workflow, workflow::spec(&index.workflows)));
        let from_extensions = stock.tools().into_iter().map(|tool| {
            let spec = tool.spec.clone();
            (Kind::Extension(tool.into()), spec)
        });
        let all = workspace.chain(memory).chain(agent).chain(workflow).chain(from_extensions);
        let is_wanted =
            |tool: &Tool| wanted.as_ref().is_none_or(|names| names.contains(&tool.spec.name));
        let mut tools: Vec<_> = all.map(Tool::new).filter(is_wanted).collect();
        let code = Tool::new((Kind::Code, code::spec(tools.iter().map(|tool| &tool.spec))));
        if is_wanted(&code) {
            let built_in = tools.partition_point(|tool| !matches!(tool.kind, Kind::Extension(_)));
            tools.insert(built_in, code);
        }
        tools.retain(|tool| *reach == Reach::Everything || tool.only_inspects());

        let notices = hide(&mut tools, rejected);
        let shown = tools.iter().filter(|tool| tool.is_shown).map(Tool::for_provider);
        let shown = ShownTools::new(&Vec::from_iter(shown));
        Self { tools, size: Size::of(&shown), shown, notices }
    }

    pub(crate) fn shown_tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().filter(|tool| tool.is_shown)
    }

    pub(crate) fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter()
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.spec.name == name || tool.runtime_name == name)
    }
}

/// Hides the tools that the server rejected, and the last ones if it takes only so many: the
/// built-in ones come first. Gives what the user is told.
fn hide(tools: &mut [Tool], rejected: &Exclusion) -> Vec<String> {
    let (mut notices, mut surplus, mut shown) = (Vec::new(), Vec::new(), 0);
    for tool in tools {
        if rejected.has(|| tool.identity()) {
            tool.is_shown = false;
            let name = &tool.spec.name;
            notices.push(format!(
                "the tool {name} is left out, since the server rejects its definition"
            ));
        } else if rejected.most == Some(shown) {
            tool.is_shown = false;
            surplus.push(tool.spec.name.clone());
        } else {
            shown += 1;
        }
    }
    if !surplus.is_empty() {
        let count = surplus.len();
        if count > MAX_NAMES_IN_A_NOTICE {
            surplus.splice(MAX_NAMES_IN_A_NOTICE.., ["…".to_owned()]);
        }
        notices.push(format!(
            "the server takes {shown} tools, so {count} more are left out ({}); choose with --tools",
            surplus.join(", ")
        ));
    }
    notices
}

impl Tool {
    fn new((kind, spec): (Kind, ToolSpec)) -> Self {
        let runtime_name = match &kind {
            Kind::Extension(tool) => tool.runtime_name(),
            _ => spec.name.clone(),
        };
        Self { runtime_name, spec, kind, is_shown: true, validator: OnceLock::new() }
    }

    /// A provider is not told how a tool is dispatched.
    pub(crate) fn for_provider(&self) -> ToolSpec {
        let ToolSpec { name, description, input_schema, .. } = &self.spec;
        ToolSpec::new(name, description, input_schema.clone().into())
    }

    /// It changes with the definition, so a tool that has been mended is offered again.
    pub(crate) fn identity(&self) -> u64 {
        fingerprint((&self.spec.name, &self.spec.description, &self.spec.input_schema))
    }

    /// None if its schema is itself faulty.
    pub(crate) fn validator(&self) -> Option<&Validator> {
        self.validator.get_or_init(|| schema::compile(&self.spec.input_schema).ok()).as_ref()
    }

    fn only_inspects(&self) -> bool {
        matches!(self.kind, Kind::Workspace(WorkspaceTool::Command))
            || (self.spec.read_only && !self.delegates())
    }

    /// Whether a call that may already have run can be made again.
    pub(crate) fn is_repeatable(&self) -> bool {
        !self.delegates() && (self.spec.read_only || self.spec.idempotent)
    }

    fn delegates(&self) -> bool {
        matches!(self.kind, Kind::Code | Kind::Agent | Kind::Workflow)
    }
}
