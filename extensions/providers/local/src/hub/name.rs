//! A model id on a hub.

use std::{fmt, str::FromStr};

use crate::{fault::Fault, folder::is_plain_name};

const DEFAULT_REVISION: &str = "main";

/// `OWNER/NAME` or `OWNER/NAME@REVISION`. Each part is safe in a path and in a URL.
pub(crate) struct ModelName {
    pub(super) owner: String,
    pub(super) name: String,
    pub(super) revision: String,
}

impl FromStr for ModelName {
    type Err = Fault;

    fn from_str(id: &str) -> Result<Self, Fault> {
        let (repository, revision) = id.split_once('@').unwrap_or((id, DEFAULT_REVISION));
        let (owner, name) = repository.split_once('/').unwrap_or_default();
        // The cache joins the parts with two hyphens, so hubs allow those in no name.
        if [owner, name, revision].into_iter().all(is_plain_name) && !repository.contains("--") {
            Ok(Self { owner: owner.into(), name: name.into(), revision: revision.into() })
        } else {
            Err(Fault::BadName(id.to_owned()))
        }
    }
}

impl fmt::Display for ModelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.owner, self.name)?;
        if self.revision == DEFAULT_REVISION { Ok(()) } else { write!(f, "@{}", self.revision) }
    }
}
