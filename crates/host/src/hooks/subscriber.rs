//! Asking one extension's hook, and what follows if it fails.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::time::timeout;
use tracing::{Instrument, debug_span};
use turnhouse_gate::{
    Action, Gate, Refusal,
    audit::{HookRef, HookStep},
    trust::Grant,
};
use turnhouse_protocol::{
    Method,
    extension::{HookAction, HookEvent, HookKind},
};

use super::{
    action::{Effect, bounded, effect_of},
    filter,
};
use crate::{
    calls::slot::Slot,
    discovery::permission,
    error::{Fault, HostError},
    settings::LiveSettings,
    supervisor::{registry::Registry, scope::Scope},
    synaps::{Protocol, v1},
};

/// Finds the extensions that have a hook of some kind.
#[derive(Clone)]
pub(crate) struct Subscriptions {
    pub(crate) registry: Arc<Registry>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) settings: LiveSettings,
}

impl Subscriptions {
    /// In the order of their ids. This reads the grants and not the manifests, so that a guard
    /// whose files are gone fails, and does not drop out unnoticed.
    pub(crate) fn to<'a>(
        &'a self,
        kind: HookKind,
        scope: Scope<'a>,
    ) -> Result<Vec<Subscriber<'a>>, Refusal> {
        let trust = self.gate.trust()?;
        let has_hook = |grant: &Grant| grant.access.hooks.iter().any(|hook| hook.kind == kind);
        let subscribed = trust.grants.iter().filter(|(_, grant)| has_hook(grant));
        let subscribers = subscribed.map(|(id, grant)| Subscriber {
            id: id.clone(),
            grant: grant.clone(),
            scope,
            registry: &self.registry,
            gate: &self.gate,
            settings: &self.settings,
            was_passed_over: false.into(),
        });
        Ok(subscribers.collect())
    }
}

/// One extension's hooks, ready to be asked on behalf of one scope.
pub(crate) struct Subscriber<'a> {
    pub(crate) id: String,
    pub(super) grant: Grant,
    scope: Scope<'a>,
    registry: &'a Registry,
    gate: &'a Gate,
    settings: &'a LiveSettings,
    was_passed_over: AtomicBool,
}

impl Subscriber<'_> {
    /// Whether `consult` has gone on without its answer.
    pub(super) fn was_passed_over(&self) -> bool {
        self.was_passed_over.load(Ordering::Relaxed)
    }

    pub(super) fn may_replace_output(&self) -> bool {
        self.grant.access.permissions.contains(permission::TRANSFORM_OUTPUT)
    }

    pub(super) fn wants(&self, event: &HookEvent) -> bool {
        self.grant.access.hooks.iter().any(|hook| filter::matches(hook, event))
    }

    /// Shows the hook `event` if it wants it, and returns its action, which is on record by then.
    ///
    /// Only a hook that fails closed gives an error. Any other counts as having said `Continue`.
    pub(crate) async fn consult(&self, event: &HookEvent) -> Result<HookAction, HostError> {
        if !self.wants(event) {
            return Ok(HookAction::Continue);
        }
        let id = &self.id;
        let fails_closed = permission::is_guard(event.kind) && !self.is_optional();
        let span = debug_span!("hook", sidecar = id, kind = %event.kind);
        let answer = self.recorded_action(event, fails_closed).instrument(span).await;
        self.was_passed_over.fetch_or(answer.is_err(), Ordering::Relaxed);
        match answer {
            Ok(action) => Ok(action),
            // The user switched it off, and needs no notice of that.
            Err(HostError::Refused(Refusal::Disabled { .. })) if !fails_closed => {
                Ok(HookAction::Continue)
            }
            Err(error) => {
                let _ = self.gate.record_hook(id, &self.audited(event), HookStep::Failed).await;
                if fails_closed {
                    return Err(error);
                }
                let notice = format!("going on without the {} hook of {id}: {error}", event.kind);
                (self.scope.notice)(id, notice);
                Ok(HookAction::Continue)
            }
        }
    }

    /// Calls the hook, checks that it may take the action that it answers with, and records that.
    async fn recorded_action(
        &self,
        event: &HookEvent,
        fails_closed: bool,
    ) -> Result<HookAction, HostError> {
        let action = self.call(event, fails_closed).await?;
        if let HookAction::Notify { message } = &action {
            (self.scope.notice)(&self.id, format!("{}: {message}", self.id));
        }
        match effect_of(&action, event.kind, &self.grant) {
            Effect::Nothing => Ok(HookAction::Continue),
            Effect::NotAllowed => {
                Err(self.fault(Fault::BadReply("has an action that this hook may not take")))
            }
            Effect::Change(step) => {
                self.gate.record_hook(&self.id, &self.audited(event), step).await?;
                Ok(action)
            }
        }
    }

    /// The wait for a slot counts against the hook's time limit, and starting the sidecar does not.
    /// But only a hook that fails closed is worth waiting out a slow start for.
    async fn call(&self, event: &HookEvent, fails_closed: bool) -> Result<HookAction, HostError> {
        let Self { id, scope, registry, gate, .. } = self;
        if !fails_closed {
            registry.trusted(id, None, *scope)?.registration_soon(*scope).await?;
        }
        let sidecar = registry.sidecar(id, None, *scope).await?;
        let response = async {
            let (slot, _) = Slot::acquire_or_follow(registry, sidecar, *scope).await?;
            let permit = gate.admit_hook(id, &self.audited(event), self.scope.step).await?;
            let translated =
                (slot.process.protocol() == Protocol::V1).then(|| v1::translate(event)).flatten();
            let sent = translated.as_ref().map_or(event, |(event, _)| event);
            let mut action =
                slot.request(permit, Action::Hook(event.kind), HookEvent::NAME, sent, None).await?;
            if let (HookAction::Modify { input }, Some((_, translation))) =
                (&mut action, translated)
            {
                *input = translation.inward(input);
            }
            Ok::<_, HostError>(action)
        };
        let of_this_kind = self.grant.access.hooks.iter().filter(|hook| hook.kind == event.kind);
        let for_commands = of_this_kind.filter_map(|hook| hook.commands_ms).max().unwrap_or(0);
        let time_limit =
            self.settings.load().timing.hook.saturating_add(Duration::from_millis(for_commands));
        let response = timeout(time_limit, response).await;
        let action = response.map_err(|_| self.fault(Fault::Slow(time_limit)))??;
        bounded(action, event.kind).map_err(|problem| self.fault(Fault::BadReply(problem)))
    }

    fn is_optional(&self) -> bool {
        self.settings.load().plugins.get(&self.id).is_some_and(|plugin| plugin.optional)
    }

    /// What the audit log says of `event`.
    fn audited(&self, event: &HookEvent) -> HookRef<'_> {
        HookRef { kind: event.kind, session_id: self.scope.session_id }
    }

    fn fault(&self, fault: Fault) -> HostError {
        HostError::Sidecar { id: self.id.clone(), fault, detail: None }
    }
}

/// An event of this kind in the scope's session, with nothing else filled in.
pub(super) fn new_event(kind: HookKind, scope: Scope<'_>) -> HookEvent {
    let mut event = HookEvent::new(kind);
    event.session_id = scope.session_id.map(str::to_owned);
    // JSON cannot hold a path that is not UTF-8.
    event.cwd = scope.workspace.filter(|path| path.to_str().is_some()).map(Into::into);
    event
}
