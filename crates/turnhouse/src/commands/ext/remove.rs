//! `ext remove`.

use std::fs;

use serde_json::json;
use turnhouse_gate::{ChangeError, audit::this_user};
use turnhouse_home::Home;
use turnhouse_host::{HostError, manifest, sign_in::SignIn};

use super::tell_daemon;
use crate::{
    bundled, commands::trust::warn_if_unrecorded, failure::Failure, install::versions::Versions,
    mcp_servers, records, ui::terminal,
};

pub(super) async fn remove(home: &Home, id: &str, purge: bool, json: bool) -> Result<(), Failure> {
    let records = records::open(home)?;
    let is_installed = manifest::is_installed(home, id);
    if !is_installed && mcp_servers::is_configured(home, id) {
        return Err(Failure::Usage(format!(
            "{id} is an MCP server; run `turnhouse trust revoke {id}`, and delete [mcp.{id}] from {}",
            home.config_file().display()
        )));
    }
    // It deletes the versions, once nothing names them.
    let _versions = Versions::lock(home, &records.gate)?;
    match records.gate.revoke(id, &this_user()).await {
        Ok(recorded) => warn_if_unrecorded(recorded),
        Err(ChangeError::NotGranted(_)) if is_installed => {}
        Err(ChangeError::NotGranted(_)) if bundled::NAMES.contains(&id) => {
            return Err(Failure::Usage(format!(
                "{id} is bundled; `turnhouse trust disable {id}` switches it off"
            )));
        }
        Err(ChangeError::NotGranted(_)) => return Err(HostError::NoExtension(id.to_owned()).into()),
        Err(error) => return Err(error.into()),
    }
    tell_daemon(home, id).await;
    // If the folder is a link, this removes only the link.
    if is_installed {
        fs::remove_dir_all(home.extension(id))?;
        SignIn::forget(home, id)?;
    }
    let data = home.extension_data(id);
    let memory = home.extension_memory(id);
    if purge && is_installed {
        if data.exists() {
            fs::remove_dir_all(&data)?;
        }
        if memory.exists() {
            fs::remove_file(&memory)?;
        }
    }
    let kept = if data.exists() {
        format!("; its data stays in {}", data.display())
    } else {
        String::new()
    };
    Ok(terminal::report(json, &json!({"removed": id}), format!("removed {id}{kept}"))?)
}
