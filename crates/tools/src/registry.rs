//! Which tools a turn has.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering},
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use turnhouse_agents::{Index, ShelfEntry};
use turnhouse_engine::{
    Health, RunningTurn, TurnSpec, json_bytes,
    tool::{Registered, ToolSet, ToolSource},
};
use turnhouse_host::{ExtensionTool, Scope, ToolSnapshot};
use turnhouse_protocol::api::{ClientTool, ToolInfo, Tools};
use turnhouse_workspace::Restrictions;

use crate::{
    built_in, client,
    definition::{Listing, ToolServices},
    sidecar, skills,
};

const SETS_KEPT: usize = 8;
const BYTES_A_TOKEN: usize = 4;

/// Lists the built-in tools and those of trusted extensions. Most rounds of most sessions want the
/// same set, so it keeps the latest few, with their encoded and compiled schemas.
pub struct Registry {
    services: Arc<ToolServices>,
    /// Newest first.
    recent: Mutex<VecDeque<(ToolListKey, Arc<ToolSet>)>>,
}

/// All that a set of tools depends on.
#[derive(PartialEq)]
struct ToolListKey {
    /// What extensions offer now.
    snapshot: ToolSnapshot,
    selection: Selection,
    choices: Arc<Choices>,
    max_offered_tokens: usize,
}

/// What built-in tools let a model choose from.
#[derive(PartialEq)]
struct Choices {
    index: Index,
    skills: Vec<ShelfEntry>,
}

/// What a turn's settings and its workspace add, and take away.
#[derive(Clone, Default, PartialEq)]
struct Selection {
    /// None stands for all tools.
    wanted: Option<Vec<String>>,
    inspect_only: bool,
    plan: bool,
    restrictions: Restrictions,
    reach: String,
    client_tools: Option<Arc<[ClientTool]>>,
}

/// The registry, as one turn sees it.
struct TurnTools<'a> {
    registry: &'a Registry,
    selection: Selection,
    /// Read once a turn, so that a provider's cache keeps working if a profile is edited.
    choices: OnceCell<Arc<Choices>>,
}

impl Registry {
    pub fn new(services: ToolServices) -> Self {
        Self { services: services.into(), recent: Mutex::default() }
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
            client_tools: spec.settings.client_tools.clone(),
        };
        TurnTools { registry: self, selection, choices: OnceCell::new() }
    }

    /// The tools of a session with no configured workspace, for a client to show.
    pub async fn describe(
        &self,
        wanted: Option<Vec<String>>,
        health: &Health,
        scope: Scope<'_>,
    ) -> Tools {
        let (snapshot, unavailable) = self.services.host.tools(wanted.as_deref(), scope).await;
        let selection = Selection { wanted, ..Selection::default() };
        let set = self.build(&self.key(snapshot, selection, self.choices(None).await));
        let mut listing = Tools::default();
        listing.tools = set.all().iter().map(|tool| info(tool, health)).collect();
        listing.unavailable = unavailable;
        listing
    }

    async fn choices(&self, turn: Option<&RunningTurn>) -> Arc<Choices> {
        let ToolServices { home, host, library, .. } = &*self.services;
        let extensions = host.texts(turn.map_or(Scope::NONE, RunningTurn::scope)).await;
        let skills = skills::on_offer(home, &extensions, turn).await.into_iter();
        let skills = skills
            .map(|it| ShelfEntry { name: it.name, description: it.skill.description })
            .collect();
        Arc::new(Choices { index: library.index(&extensions), skills })
    }

    fn key(
        &self,
        snapshot: ToolSnapshot,
        selection: Selection,
        choices: Arc<Choices>,
    ) -> ToolListKey {
        let max_offered_tokens = self.services.max_offered_tokens.load(Ordering::Relaxed);
        ToolListKey { snapshot, selection, choices, max_offered_tokens }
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

    fn build(&self, key: &ToolListKey) -> ToolSet {
        let ToolListKey { snapshot, selection, choices, .. } = key;
        let mut extensions = snapshot.tools();
        let of_client = selection.client_tools.as_deref().unwrap_or_default();
        extensions.retain(|tool| of_client.iter().all(|own| own.name != tool.spec.name));
        extensions.retain(|tool| {
            selection.has(&tool.spec.name, tool.spec.read_only, tool.spec.read_only)
        });
        let defers = key.defers(&extensions);
        let register = |tool| sidecar::register(&self.services.host, tool, defers);
        let extensions = Vec::from_iter(extensions.into_iter().map(register));
        let (deferred, shown) = extensions.split_at(if defers { extensions.len() } else { 0 });
        let deferred =
            Vec::from_iter(deferred.iter().filter_map(|it| it.definition.extension.as_deref()));
        let of_client =
            of_client.iter().filter(|it| selection.has(&it.name, it.read_only, it.read_only));
        let of_client = Vec::from_iter(of_client.map(client::register));
        let mut tools = Vec::new();
        for entry in built_in::ALL.iter().filter(|it| selection.has(it.name, it.inspects, it.plans))
        {
            let others =
                tools.iter().chain(&of_client).chain(shown).map(Registered::spec).collect();
            let listing = Listing {
                restrictions: &selection.restrictions,
                reach: &selection.reach,
                index: &choices.index,
                skills: &choices.skills,
                deferred: &deferred,
                others,
            };
            tools.extend((entry.register)(&listing, &self.services));
        }
        tools.extend(of_client.into_iter().chain(extensions));
        ToolSet::new(tools)
    }
}

impl ToolListKey {
    /// Past the budget, all are left to a search, so that a request costs the same however many there are. Tools
    /// that a turn has named are always shown.
    fn defers(&self, tools: &[ExtensionTool]) -> bool {
        let tokens = tools.iter().map(|tool| json_bytes(&tool.spec)).sum::<usize>() / BYTES_A_TOKEN;
        let has_its_name = |tool: &ExtensionTool| tool.spec.name == built_in::TOOL_SEARCH;
        tokens > self.max_offered_tokens
            && self.selection.wanted.is_none()
            && !tools.iter().any(has_its_name)
    }
}

impl Selection {
    fn has(&self, name: &str, inspects: bool, plans: bool) -> bool {
        let is_wanted = self.wanted.as_ref().is_none_or(|names| names.iter().any(|it| it == name));
        is_wanted && (inspects || !self.inspect_only) && (plans || !self.plan)
    }
}

impl ToolSource for TurnTools<'_> {
    fn tools<'a>(&'a self, turn: &'a RunningTurn) -> BoxFuture<'a, Arc<ToolSet>> {
        Box::pin(async move {
            let Self { registry, selection, choices } = self;
            let (snapshot, _) =
                registry.services.host.tools(selection.wanted.as_deref(), turn.scope()).await;
            let choices = choices.get_or_init(|| registry.choices(Some(turn))).await.clone();
            registry.set(registry.key(snapshot, selection.clone(), choices))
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
