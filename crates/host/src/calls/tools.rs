//! Gathering extensions' tools, and reserving room to call one.

use std::sync::Arc;

use futures_util::future::join_all;
use turnhouse_gate::{Gate, Refusal};
use turnhouse_protocol::api::Unavailable;

use super::{
    slot::Slot,
    tool_call::ToolSlot,
    tool_list::{ExtensionTool, ToolSnapshot, could_offer},
};
use crate::{
    error::{Fault, HostError},
    extension::registration::Registration,
    supervisor::{registry::Registry, scope::Scope},
};

/// The tools of all trusted extensions. One that fails is left out, and the others are offered.
pub(crate) struct Tools {
    pub(crate) registry: Arc<Registry>,
    pub(crate) gate: Arc<Gate>,
}

impl Tools {
    pub(crate) async fn list(
        &self,
        wanted: Option<&[String]>,
        scope: Scope<'_>,
    ) -> (ToolSnapshot, Vec<Unavailable>) {
        let mut ids = match self.registry.with_tools(scope) {
            Ok(ids) => ids,
            Err(refusal) => {
                return (ToolSnapshot::default(), vec![Unavailable::new("trust.json", refusal)]);
            }
        };
        if let Some(names) = wanted {
            ids.retain(|id| could_offer(id, names));
        }
        let skip_slow = wanted.is_none() && scope.session_id.is_some();
        let results = join_all(ids.iter().map(|id| self.registration(id, skip_slow, scope))).await;

        let mut snapshot = ToolSnapshot::default();
        let mut unavailable = Vec::new();
        for (id, result) in ids.into_iter().zip(results) {
            match result {
                Ok(registration) => {
                    for notice in &registration.notices {
                        (scope.notice)(&id, format!("going on without a part of {id}: {notice}"));
                    }
                    snapshot.add(id, registration);
                }
                Err(error) => {
                    if !matches!(error, HostError::Refused(Refusal::Disabled { .. })) {
                        (scope.notice)(&id, format!("going on without the tools of {id}: {error}"));
                    }
                    unavailable.push(Unavailable::new(&id, error));
                }
            }
        }
        (snapshot, unavailable)
    }

    pub(crate) async fn reserve(
        &self,
        tool: &ExtensionTool,
        scope: Scope<'_>,
    ) -> Result<ToolSlot, HostError> {
        let sidecar = self.registry.sidecar(&tool.plugin, None, scope).await?;
        let (slot, registration) = Slot::acquire_or_follow(&self.registry, sidecar, scope).await?;
        // Trust may have changed during the wait.
        self.gate.check(&tool.plugin, None)?;
        // The call was approved as it was offered, and the sidecar may have been replaced since.
        if !tool.is_unchanged_in(&registration) {
            return Err(slot.process.extension().fault(Fault::ToolChanged, None));
        }
        Ok(ToolSlot::new(slot, tool))
    }

    async fn registration(
        &self,
        id: &str,
        skip_slow: bool,
        scope: Scope<'_>,
    ) -> Result<Arc<Registration>, HostError> {
        let trusted = self.registry.trusted(id, None, scope)?;
        if skip_slow {
            trusted.registration_soon(scope).await
        } else {
            trusted.registration(scope).await
        }
    }
}
