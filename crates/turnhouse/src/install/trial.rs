//! Trying an extension before it counts.

use std::{fs, path::Path, sync::Arc};

use serde_json::{Map, Value};
use turnhouse_gate::{Gate, trust::Grant};
use turnhouse_home::{Home, files};
use turnhouse_host::{Host, HostError, Scope};
use turnhouse_protocol::api::Environment;

use crate::{bundled, failure::Failure};

/// A version that has been built, and that nothing else knows of yet.
pub(crate) struct Trial<'a> {
    pub(crate) id: &'a str,
    pub(crate) folder: &'a Path,
    pub(crate) grant: &'a Grant,
    /// What is to be added to its config.
    pub(crate) config: &'a Map<String, Value>,
}

impl Trial<'_> {
    /// Starts it with the daemon's own code, under its grant and on the user's record. Its data goes in the empty
    /// folder `data`, and its workspace is empty too, so the version in use loses nothing. The inner error is its own.
    pub(crate) async fn run(
        self,
        home: &Home,
        gate: &Gate,
        data: &Path,
    ) -> Result<Result<(), HostError>, Failure> {
        let Self { id, folder, grant, config } = self;
        // What it has set for itself may be what it needs to start. It could have put a link there.
        let saved = home.extension_data(id).join("config");
        if fs::symlink_metadata(&saved).is_ok_and(|meta| meta.is_file()) {
            files::replace(&data.join("config"), &turnhouse_home::text::settings_bytes(&saved)?)?;
        }
        let workspace = tempfile::tempdir()?;
        let workspace_path = workspace.path().canonicalize()?;
        let mut settings = turnhouse_daemon::host_settings(home)?;
        settings.plugins.entry(id.to_owned()).or_default().config.extend(config.clone());

        let home = home.trying(id, folder, data);
        let gate = Arc::new(gate.trying(&home, id, grant.clone()));
        let host = Host::new(home, gate, bundled::NAMES, settings, Environment::current());
        let tried = host.try_out(id, Scope::of_client(None, Some(&workspace_path))).await;
        host.stop().await;
        Ok(tried)
    }
}
