//! `[projects."PATH"]`: settings for the sessions at or beneath a folder.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use toml_edit::{Array, DocumentMut, InlineTable, Item, TableLike};
use turnhouse_engine::Rules;
use turnhouse_home::{Home, paths};
use turnhouse_protocol::{ModelId, api::Approval};
use turnhouse_workspace::session::Widening;

use super::{
    approval::ApprovalRules,
    edit::{edit_config, subtable},
    file::ConfigError,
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

/// Adds what the user has allowed to the project in the config.
pub(crate) fn add_to_project(
    home: &Home,
    project: &Path,
    addition: &Addition<'_>,
    actor: &str,
) -> Result<(), ConfigError> {
    edit_config(home, actor, |document| {
        with_addition(document, &project.to_string_lossy(), addition)
    })
}

fn with_addition(document: &mut DocumentMut, project: &str, addition: &Addition<'_>) -> Option<()> {
    let (section, key, values) = match addition {
        Addition::Widening(Widening::Hosts(hosts)) => {
            ("shell", "network", Vec::from_iter(hosts.iter().map(ToString::to_string)))
        }
        Addition::Widening(Widening::Device(path)) => {
            ("shell", "write", vec![path.display().to_string()])
        }
        Addition::Rules(rules) => ("approval", "allow", rules.to_vec()),
    };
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
        table = subtable(table, name)?;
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
    Some(())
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
            let mut document = source.parse().unwrap();
            with_addition(&mut document, "/p", &host).unwrap();
            let new = document.to_string();
            let read: toml::Value = toml::from_str(&new).unwrap();
            assert_eq!(read["projects"]["/p"]["shell"]["network"], vec!["a.example:443"].into());
            assert!(new.contains("# mine"), "{new}");
        }
    }
}
