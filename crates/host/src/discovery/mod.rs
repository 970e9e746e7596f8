//! Which extensions exist, and what their manifests say. Nothing here runs one.

mod bundle;
pub(crate) mod config_key;
pub(crate) mod error;
pub(crate) mod folders;
pub(crate) mod manifest;
pub mod permission;
mod rules;
pub(crate) mod setup;
pub mod versions;

use turnhouse_home::Home;

use self::{error::ManifestError, manifest::Manifest};
use crate::{mcp::McpServer, settings::LiveSettings};

/// Where an extension comes from. If several have one id, the first in this order is the one that
/// is meant, and the others are invalid.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// Linked into the binary, and run as `turnhouse sidecar NAME`.
    Bundled,
    /// A folder in the user's `extensions/`.
    Folder,
    /// An `[mcp.NAME]` entry of the config.
    Config,
}

/// Finds extensions by id. It caches nothing, so an install or a removal shows at once.
#[derive(Clone)]
pub(crate) struct Discovery {
    home: Home,
    bundled: &'static [&'static str],
    settings: LiveSettings,
}

impl Discovery {
    pub(crate) fn new(
        home: Home,
        bundled: &'static [&'static str],
        settings: LiveSettings,
    ) -> Self {
        Self { home, bundled, settings }
    }

    pub(crate) fn bundled(&self) -> impl Iterator<Item = String> {
        self.bundled.iter().map(ToString::to_string)
    }

    /// Every extension. An id appears once for each origin that has it.
    pub(crate) fn all(&self) -> Vec<(String, Origin)> {
        let bundled = self.bundled().map(|id| (id, Origin::Bundled));
        let installed = folders::installed(&self.home).into_iter().map(|id| (id, Origin::Folder));
        let settings = self.settings.load();
        let servers = settings.plugins.iter().filter(|(_, plugin)| plugin.server.is_some());
        let servers = servers.map(|(id, _)| (id.clone(), Origin::Config));
        bundled.chain(installed).chain(servers).collect()
    }

    pub(crate) fn exists(&self, id: &str) -> bool {
        self.origin(id).is_some()
    }

    /// Where the extension that `id` means comes from.
    pub(crate) fn origin(&self, id: &str) -> Option<Origin> {
        if self.bundled.contains(&id) {
            Some(Origin::Bundled)
        } else if folders::is_installed(&self.home, id) {
            Some(Origin::Folder)
        } else {
            self.server(id).map(|_| Origin::Config)
        }
    }

    /// The manifest of the extension with this id and origin. A bundled sidecar has none.
    pub(crate) fn manifest(
        &self,
        id: &str,
        origin: Origin,
    ) -> Result<Option<Manifest>, ManifestError> {
        match origin {
            Origin::Bundled => Ok(None),
            Origin::Folder => Manifest::load(&self.home, id, self.bundled).map(Some),
            Origin::Config => match self.server(id) {
                Some(server) if self.origin(id) == Some(origin) => {
                    Ok(Some(Manifest::of_server(&server)))
                }
                _ => Err(ManifestError::Clash),
            },
        }
    }

    fn server(&self, id: &str) -> Option<McpServer> {
        self.settings.load().plugins.get(id)?.server.clone()
    }
}
