//! Asking one extension's hook: whether it wants the event, and what follows if it fails.

use serde_json::Value;
use tokio::time::timeout;
use turnhouse_gate::{
    Refusal,
    audit::{HookRef, HookStep},
    trust::{Grant, Hook},
};
use turnhouse_protocol::{
    Method,
    extension::{HookAction, HookEvent, HookKind},
};

use super::action::{Step, bounded, step};
use crate::{Fault, Host, HostError, Scope, manifest::permission, tool::clean};

pub(super) struct Subscriber {
    pub(super) id: String,
    grant: Grant,
}

impl Host {
    /// From the grants and not the folders, so that a guard cannot drop out unnoticed.
    pub(super) fn subscribers(&self, kind: HookKind) -> Result<Vec<Subscriber>, Refusal> {
        let trust = self.context.gate.trust()?;
        let grants = trust.grants.iter();
        let subscribed =
            grants.filter(|(_, grant)| grant.access.hooks.iter().any(|hook| hook.kind == kind));
        Ok(subscribed
            .map(|(id, grant)| Subscriber { id: id.clone(), grant: grant.clone() })
            .collect())
    }

    /// The hook's action if it is one that it may take. An error means that a guard has failed.
    pub(super) async fn consult(
        &self,
        subscriber: &Subscriber,
        event: &HookEvent,
        scope: Scope<'_>,
    ) -> Result<HookAction, HostError> {
        let (id, gate) = (&subscriber.id, &self.context.gate);
        let on_record = HookRef { kind: event.kind, session_id: scope.session_id };
        if !subscriber.wants(event) {
            return Ok(HookAction::Continue);
        }
        let is_optional =
            self.context.settings.load().plugins.get(id).is_some_and(|plugin| plugin.optional);
        let is_guard = permission::is_guard(event.kind) && !is_optional;
        let acted = async {
            let action = self.ask_hook(id, event, &on_record, is_guard, scope).await?;
            match step(&action, event.kind, &subscriber.grant) {
                Step::Nothing => {}
                Step::NotAllowed => {
                    return Err(HostError::Sidecar {
                        id: id.clone(),
                        fault: Fault::BadReply("has an action that this hook may not take"),
                        detail: None,
                    });
                }
                Step::Change(step) => {
                    return Ok(gate.record_hook(id, &on_record, step).await.map(|()| action)?);
                }
            }
            Ok::<_, HostError>(HookAction::Continue)
        };
        match acted.await {
            Err(HostError::Refused(Refusal::Disabled { .. })) if !is_guard => {
                Ok(HookAction::Continue)
            }
            Err(error) => {
                let _ = gate.record_hook(id, &on_record, HookStep::Failed).await;
                if is_guard {
                    return Err(error);
                }
                (scope.notice)(
                    id,
                    format!("going on without the {} hook of {id}: {error}", event.kind),
                );
                Ok(HookAction::Continue)
            }
            acted => acted,
        }
    }

    /// Waiting for a slot counts against the hook's time. Starting does not, but only a guard is
    /// given all the time that a start may take.
    async fn ask_hook(
        &self,
        id: &str,
        event: &HookEvent,
        on_record: &HookRef<'_>,
        is_guard: bool,
        scope: Scope<'_>,
    ) -> Result<HookAction, HostError> {
        if !is_guard {
            self.trusted(id, None, scope)?.catalogue_soon(scope).await?;
        }
        let sidecar = self.sidecar(id, None, scope).await?;
        let extension = sidecar.process.extension.clone();
        let asked = async {
            let (slot, _) = self.slot(sidecar, scope).await?;
            slot.ask(
                self.context.gate.admit_hook(id, on_record).await?,
                HookEvent::NAME,
                event,
                None,
            )
            .await
        };
        let patience = self.context.settings.load().timing.hook;
        let action = timeout(patience, asked)
            .await
            .map_err(|_| extension.fault(Fault::Slow(patience), None))??;
        bounded(action).map_err(|problem| extension.fault(Fault::BadReply(problem), None))
    }
}

impl Subscriber {
    pub(super) fn may_replace_output(&self) -> bool {
        self.grant.access.permissions.contains(permission::TRANSFORM_OUTPUT)
    }

    pub(super) fn wants(&self, event: &HookEvent) -> bool {
        let input = event.tool_input.as_ref().unwrap_or(&Value::Null);
        let matches = |Hook { kind, tool, input: filter }: &Hook| {
            *kind == event.kind
                && tool.as_ref().is_none_or(|tool| names_the_tool(tool, event))
                && filter.as_ref().is_none_or(|filter| {
                    filter.input_equals.as_ref().is_none_or(|wanted| wanted == input)
                        && filter
                            .input_contains
                            .as_ref()
                            .is_none_or(|wanted| input.to_string().contains(wanted))
                })
        };
        self.grant.access.hooks.iter().any(matches)
    }
}

/// A guard must not miss its tool because a newcomer took the plain name, or because it was written
/// for Synaps, whose `shell` is `bash`.
fn names_the_tool(filter: &str, event: &HookEvent) -> bool {
    let (Some(name), Some(runtime_name)) = (&event.tool_name, &event.tool_runtime_name) else {
        return false;
    };
    filter == name
        || filter == runtime_name
        || filter == clean(runtime_name)
        || (filter, name.as_str()) == ("bash", "shell")
}
