//! `[projects."PATH"]`: settings for the sessions at or beneath a folder.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike};
use turnhouse_engine::Rules;
use turnhouse_home::{files, paths};
use turnhouse_protocol::{ModelId, api::Approval};
use turnhouse_workspace::session::Widening;

use super::{
    approval::ApprovalRules,
    file::{Config, ConfigError, read_config},
    tools::Shell,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Project {
    pub(crate) model: Option<ModelId>,
    approval: Option<ProjectApproval>,
    pub(super) shell: Shell,
}

/// The mode of new sessions, or more rules, or a table with both.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, try_from = "serde_json::Value")]
#[schemars(!try_from)]
enum ProjectApproval {
    Mode(Approval),
    Rules {
        mode: Option<Approval>,
        #[serde(flatten)]
        rules: ApprovalRules,
    },
}

/// What the user has allowed for a project.
pub(crate) enum Addition<'a> {
    Widening(Widening),
    Rules(&'a [String]),
}

/// A project's folder, as it was written. Two keys may lead to one folder, and then both hold.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct ProjectPath {
    /// Canonical, if it exists.
    pub(super) path: PathBuf,
    written: String,
}

impl Project {
    pub(crate) fn mode(&self) -> Option<Approval> {
        match self.approval.as_ref()? {
            ProjectApproval::Mode(mode) => Some(*mode),
            ProjectApproval::Rules { mode, .. } => *mode,
        }
    }

    pub(super) fn add_rules(&self, all: &mut Rules) {
        if let Some(ProjectApproval::Rules { rules, .. }) = &self.approval {
            let Rules { allow, ask, deny } = rules.rules();
            all.allow.extend(allow);
            all.ask.extend(ask);
            all.deny.extend(deny);
        }
    }
}

/// By way of JSON, since serde would put one message in place of those of an untagged enum's parts.
impl TryFrom<serde_json::Value> for ProjectApproval {
    type Error = serde_json::Error;

    fn try_from(mut written: serde_json::Value) -> Result<Self, Self::Error> {
        if written.is_string() {
            serde_json::from_value(written).map(Self::Mode)
        } else {
            let mode = written.as_object_mut().and_then(|table| table.remove("mode"));
            let mode = mode.map(serde_json::from_value).transpose()?;
            Ok(Self::Rules { mode, rules: serde_json::from_value(written)? })
        }
    }
}

impl TryFrom<String> for ProjectPath {
    type Error = paths::InvalidPath;

    fn try_from(written: String) -> Result<Self, Self::Error> {
        let path = paths::expand(&written).ok_or(paths::InvalidPath)?;
        Ok(Self { path: path.canonicalize().unwrap_or(path), written })
    }
}

/// Adds what the user has allowed to the project in `file`, and leaves the rest as it is.
pub(crate) fn add_to_project(
    file: &Path,
    project: &Path,
    addition: &Addition<'_>,
) -> Result<(), ConfigError> {
    let old = Config::parse(file, read_config(file)?)?;
    let unwritable = |source| ConfigError::Write { path: file.to_owned(), source };
    let new = with_addition(old.source(), &project.to_string_lossy(), addition);
    let new = new.ok_or_else(|| unwritable(std::io::ErrorKind::InvalidData.into()))?;
    // It may be a link into the user's own repository of settings.
    files::replace(&file.canonicalize().unwrap_or(file.to_owned()), new.as_bytes())
        .map_err(unwritable)
}

fn with_addition(source: &str, project: &str, addition: &Addition<'_>) -> Option<String> {
    let (section, key, values) = match addition {
        Addition::Widening(Widening::Hosts(hosts)) => {
            ("shell", "network", Vec::from_iter(hosts.iter().map(ToString::to_string)))
        }
        Addition::Widening(Widening::Device(path)) => {
            ("shell", "write", vec![path.display().to_string()])
        }
        Addition::Rules(rules) => ("approval", "allow", rules.to_vec()),
    };
    let mut document: DocumentMut = source.parse().ok()?;
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for name in ["projects", project, section] {
        // A mode has to move into the table, to make room for rules.
        if let Some(Item::Value(mode)) =
            table.get_mut(name).filter(|it| name == "approval" && it.is_str())
        {
            let decor = mode.decor().clone();
            *mode = InlineTable::from_iter([("mode", mode.as_str()?)]).into();
            *mode.decor_mut() = decor;
        }
        if !table.contains_key(name) {
            let mut inner = Table::new();
            inner.set_implicit(true);
            table.insert(name, Item::Table(inner));
        }
        table = table.get_mut(name)?.as_table_like_mut()?;
    }
    if table.get(key).is_none_or(|list| list.as_bool() == Some(false)) {
        table.insert(key, toml_edit::value(Array::new()));
    }
    let list = table.get_mut(key)?.as_array_mut()?;
    for value in values {
        if !list.iter().any(|known| known.as_str() == Some(&value)) {
            list.push(value);
        }
    }
    Some(document.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_joins_the_project_however_that_is_written() {
        let host = Addition::Widening(Widening::Hosts(vec![
            "a.example:443".to_owned().try_into().unwrap(),
        ]));
        for source in [
            "# mine\n",
            "# mine\n[projects.\"/p\".shell]\nnetwork = false\n",
            "# mine\n[projects.\"/p\"]\nshell.network = [\"a.example:443\"]\n",
            "# mine\nprojects = { \"/p\" = { approval = \"auto\" } }\n",
        ] {
            let new = with_addition(source, "/p", &host).unwrap();
            let read: toml::Value = toml::from_str(&new).unwrap();
            assert_eq!(read["projects"]["/p"]["shell"]["network"], vec!["a.example:443"].into());
            assert!(new.contains("# mine"), "{new}");
        }
    }
}
