//! The skills that a turn has: the user's own, extensions', and the project's.

use std::path::Path;

use turnhouse_engine::RunningTurn;
use turnhouse_home::Home;
use turnhouse_host::ExtensionTexts;
use turnhouse_plugin::{Skill, Texts};

const PROJECT: &str = "project";

pub(crate) struct OnOffer {
    /// Its own, or if an earlier skill has that, `OWNER:NAME`. So a project cannot stand in for the user's.
    pub(crate) name: String,
    pub(crate) skill: Skill,
    pub(crate) owner: Owner,
}

#[derive(Clone)]
pub(crate) enum Owner {
    User,
    Extension(String),
    /// Its skills are files like any other there, so `read` fetches them.
    Project,
}

impl OnOffer {
    pub(crate) fn goes_by(&self, name: &str) -> bool {
        self.name == name || self.owner.qualify(&self.skill.name) == name
    }
}

impl Owner {
    fn qualify(&self, name: &str) -> String {
        match self {
            Self::User => name.to_owned(),
            Self::Extension(id) => format!("{id}:{name}"),
            Self::Project => format!("{PROJECT}:{name}"),
        }
    }
}

/// Those that a model may choose. The user is told of any that cannot be read. With no turn there is no project.
pub(crate) async fn on_offer(
    home: &Home,
    extensions: &ExtensionTexts,
    turn: Option<&RunningTurn>,
) -> Vec<OnOffer> {
    let Texts { skills, left_out, .. } = Texts::users_skills(&home.skills());
    let mut left_out =
        Vec::from_iter(left_out.iter().map(|why| format!("one of your skills is left out: {why}")));
    let mut all = Vec::from_iter(skills.into_iter().map(|skill| (Owner::User, skill)));
    for (id, texts) in extensions {
        all.extend(texts.skills.iter().map(|skill| (Owner::Extension(id.clone()), skill.clone())));
    }
    if let Some(turn) = turn {
        let may_read = turn
            .spec
            .settings
            .tools
            .as_ref()
            .is_none_or(|names| names.iter().any(|name| name == "read"));
        let files = if may_read { turn.workspace.skills().await } else { Vec::new() };
        for file in files {
            let folder = Path::new(&file.path).parent().unwrap_or(Path::new(""));
            match file
                .text
                .and_then(|text| Skill::parse(&text, folder, folder).map_err(|it| it.to_string()))
            {
                Ok(skill) => all.push((Owner::Project, skill)),
                Err(why) => left_out.push(format!("{} is left out: {why}", file.path)),
            }
        }
        left_out.into_iter().for_each(|notice| turn.recorder.notice("turnhouse", notice));
    }

    let mut offered = Vec::<OnOffer>::new();
    for (owner, skill) in all.into_iter().filter(|(_, skill)| skill.is_for_models) {
        let qualified = owner.qualify(&skill.name);
        // A project often has one skill in both of its places.
        if !offered.iter().any(|it| it.goes_by(&qualified)) {
            let is_taken = offered.iter().any(|it| it.name == skill.name);
            offered.push(OnOffer {
                name: if is_taken { qualified } else { skill.name.clone() },
                skill,
                owner,
            });
        }
    }
    offered
}
