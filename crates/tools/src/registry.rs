//! Which tools a turn has.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use turnhouse_agents::Index;
use turnhouse_engine::{
    Health, TurnSpec,
    tool::{Registered, ToolSet, ToolSource},
};
use turnhouse_host::{Host, Scope, Stock};
use turnhouse_protocol::api::{ToolInfo, Tools};
use turnhouse_workspace::Restrictions;

use crate::{
    built_in,
    definition::{Listing, ToolServices},
    sidecar,
};

const SETS_KEPT: usize = 8;

/// Lists the built-in tools and those of trusted extensions. Most rounds of most sessions want the
/// same set, so it keeps the latest few, with their encoded and compiled schemas.
pub struct Registry {
    host: Arc<Host>,
    services: Arc<ToolServices>,
    /// Newest first.
    recent: Mutex<VecDeque<(ToolListKey, Arc<ToolSet>)>>,
}

/// All that a set of tools depends on.
#[derive(PartialEq)]
struct ToolListKey {
    /// What extensions offer now.
    stock: Stock,
    selection: Selection,
    index: Arc<Index>,
}

/// What a turn's settings and its workspace take away.
#[derive(Clone, Default, PartialEq)]
struct Selection {
    /// None stands for all tools.
    wanted: Option<Vec<String>>,
    inspect_only: bool,
    plan: bool,
    restrictions: Restrictions,
    reach: String,
}

/// The registry, as one turn sees it.
struct TurnTools<'a> {
    registry: &'a Registry,
    selection: Selection,
    /// Read once a turn, so that a provider's cache keeps working if a profile is edited.
    index: OnceLock<Arc<Index>>,
}

impl Registry {
    pub fn new(host: Arc<Host>, services: ToolServices) -> Self {
        Self { host, services: services.into(), recent: Mutex::default() }
    }

    pub fn services(&self) -> &ToolServices {
        &self.services
    }

    pub fn for_turn<'a>(&'a self, spec: &TurnSpec) -> impl ToolSource + use<'a> {
        let selection = Selection {
            wanted: spec.settings.tools.clone(),
            inspect_only: spec.settings.inspect_only,
            plan: spec.settings.plan,
            restrictions: spec.workspace.restrictions.clone().unwrap_or_default(),
            reach: spec.workspace.reach(),
        };
        TurnTools { registry: self, selection, index: OnceLock::new() }
    }

    /// The tools of a session with no configured workspace, for a client to show.
    pub async fn describe(&self, wanted: Option<Vec<String>>, health: &Health) -> Tools {
        let (stock, unavailable) = self.host.tools(wanted.as_deref(), Scope::NONE).await;
        let selection = Selection { wanted, ..Selection::default() };
        let index = self.services.library.index().into();
        let set = self.build(&ToolListKey { stock, selection, index });
        let mut listing = Tools::default();
        listing.tools = set.all().iter().map(|tool| info(tool, health)).collect();
        listing.unavailable = unavailable;
        listing
    }

    fn set(&self, key: ToolListKey) -> Arc<ToolSet> {
        let mut recent = self.recent.lock();
        let place = recent.iter().position(|(known, _)| *known == key);
        let set = match place.and_then(|place| recent.remove(place)) {
            Some((_, set)) => set,
            None => self.build(&key).into(),
        };
        recent.truncate(SETS_KEPT - 1);
        recent.push_front((key, set.clone()));
        set
    }

    fn build(&self, ToolListKey { stock, selection, index }: &ToolListKey) -> ToolSet {
        let extensions: Vec<_> = (stock.tools().into_iter())
            .filter(|tool| selection.has(&tool.spec.name, tool.spec.read_only, tool.spec.read_only))
            .map(|tool| sidecar::register(&self.host, tool))
            .collect();
        let mut tools = Vec::new();
        for entry in built_in::ALL.iter().filter(|it| selection.has(it.name, it.inspects, it.plans))
        {
            let others = tools.iter().chain(&extensions).map(Registered::spec).collect();
            let listing = Listing {
                restrictions: &selection.restrictions,
                reach: &selection.reach,
                index,
                others,
            };
            tools.extend((entry.register)(&listing, &self.services));
        }
        tools.extend(extensions);
        ToolSet::new(tools)
    }
}

impl Selection {
    fn has(&self, name: &str, inspects: bool, plans: bool) -> bool {
        let is_wanted = self.wanted.as_ref().is_none_or(|names| names.iter().any(|it| it == name));
        is_wanted && (inspects || !self.inspect_only) && (plans || !self.plan)
    }
}

impl ToolSource for TurnTools<'_> {
    fn tools<'a>(&'a self, scope: Scope<'a>) -> BoxFuture<'a, Arc<ToolSet>> {
        Box::pin(async move {
            let Registry { host, services, .. } = self.registry;
            let (stock, _) = host.tools(self.selection.wanted.as_deref(), scope).await;
            let index = self.index.get_or_init(|| services.library.index().into()).clone();
            self.registry.set(ToolListKey { stock, selection: self.selection.clone(), index })
        })
    }
}

fn info(tool: &Registered, health: &Health) -> ToolInfo {
    let spec = tool.spec();
    let mut info = ToolInfo::default();
    info.name = spec.name.clone();
    info.description = spec.description.clone();
    info.input_schema = spec.input_schema.clone();
    info.read_only = spec.read_only;
    info.health = health.of(&tool.definition.runtime_name);
    info.extension = tool.definition.extension.clone();
    info
}
