//! Extensions' skills, prompt commands and agents. They are read only from the files that a grant pins.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use turnhouse_gate::{Gate, Refusal, trust::Grant};
use turnhouse_plugin::Texts;

use crate::{
    discovery::Origin,
    error::HostError,
    supervisor::{registry::Registry, scope::Scope},
};

/// Each extension's id with its texts, in the order of the ids.
pub type ExtensionTexts = Vec<(String, Arc<Texts>)>;

/// Keeps what it has read for as long as the grant is the same, as a sidecar's registration is kept.
pub(crate) struct TextCache {
    pub(crate) registry: Arc<Registry>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) read: Mutex<BTreeMap<String, (Grant, Arc<Texts>)>>,
}

impl TextCache {
    /// The user is told of an extension that has to be left out.
    pub(crate) async fn all(&self, scope: Scope<'_>) -> ExtensionTexts {
        let mut all = Vec::new();
        for id in self.registry.granted(|grant| grant.access.texts).unwrap_or_default() {
            let texts = match self.known(&id) {
                Some(texts) => Ok(texts),
                None => self.reread(&id).await,
            };
            match texts {
                Ok(texts) => all.push((id, texts)),
                Err(HostError::Refused(Refusal::Disabled { .. })) => {}
                Err(error) => (scope.notice)(
                    &id,
                    format!("going on without the skills and agents of {id}: {error}"),
                ),
            }
        }
        all
    }

    /// Those that [`all`](Self::all) has read, and that are still trusted.
    pub(crate) fn all_known(&self) -> ExtensionTexts {
        let ids = Vec::from_iter(self.read.lock().keys().cloned());
        ids.into_iter().filter_map(|id| Some((id.clone(), self.known(&id)?))).collect()
    }

    /// Checks the extension's files against its grant, and reads them.
    pub(crate) async fn reread(&self, id: &str) -> Result<Arc<Texts>, HostError> {
        self.read.lock().remove(id);
        let (extension, _) = self.registry.supervised(id);
        let missing = || HostError::NoExtension(id.to_owned());
        let manifest = extension.manifest(Origin::Folder)?.ok_or_else(missing)?;
        let grant = self.gate.check_files(id, &manifest.candidate()).await?.ok_or_else(missing)?;
        let texts = Arc::new(manifest.contents.texts);
        self.read.lock().insert(id.to_owned(), (grant, texts.clone()));
        Ok(texts)
    }

    fn known(&self, id: &str) -> Option<Arc<Texts>> {
        let grant = self.gate.check(id, None).ok()??;
        self.read.lock().get(id).filter(|(then, _)| *then == grant).map(|(_, texts)| texts.clone())
    }
}
