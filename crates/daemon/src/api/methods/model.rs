//! `model.list` and `model.pick`.

use std::sync::Arc;

use turnhouse_protocol::api::{ModelList, ModelPick, Models, PickedModel};

use crate::{
    api::{
        caller::Caller,
        error::ApiError,
        table::{RegisterResult, Table},
    },
    daemon::Daemon,
    models::{self, Listing},
};

pub(super) fn register(table: &mut Table) -> RegisterResult {
    table.method(list)?;
    table.method(pick)
}

async fn list(daemon: Arc<Daemon>, params: ModelList, caller: Caller) -> Result<Models, ApiError> {
    let endpoints = &daemon.endpoints(params.env.as_ref());
    let listing = Listing { host: &daemon.host, endpoints };
    daemon.gate.policy()?;
    let key = super::policy::key_of(&daemon, params.token.as_ref())?;
    let mut listed = caller.wait(listing.models(params.only.as_deref())).await?;
    let is_allowed = |id: &str| key.as_ref().is_none_or(|(_, key)| key.allows(id));
    listed.models.retain(|model| is_allowed(&model.id));
    if params.only.is_none() {
        let aliases =
            endpoints.config.aliases.iter().map(|(name, id)| (name.to_owned(), id.to_string()));
        listed.aliases = aliases.filter(|(_, id)| is_allowed(id)).collect();
    }
    Ok(listed)
}

async fn pick(
    daemon: Arc<Daemon>,
    params: ModelPick,
    caller: Caller,
) -> Result<PickedModel, ApiError> {
    if let Some(model) = daemon.config().project_model(params.cwd.as_deref()) {
        return Ok(PickedModel::new(model, None));
    }
    let endpoints = &daemon.endpoints(params.env.as_ref());
    let listing = Listing { host: &daemon.host, endpoints };
    Ok(caller.wait(models::pick(&listing, &daemon.gate)).await??)
}
