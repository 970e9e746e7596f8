//! All the parts of a plugin's folder.

use std::{collections::BTreeMap, path::Path};

use serde_json::Value;
use turnhouse_home::template;

use crate::{
    command::PromptCommand,
    error::PluginError,
    folder::{Folder, one_or_many},
    hooks::CommandHook,
    manifests::{CLAUDE, MCPB, OWN, SKILL, SYNAPS},
    mcpb,
    server::{Server, with_users_folders},
    skill::one_word,
    texts::Texts,
};

/// What Turnhouse has no use for: each as a manifest's key, as a file or folder, and in words.
const FOREIGN_PARTS: [(&str, &str, &str); 13] = [
    ("lspServers", ".lsp.json", "language servers"),
    ("outputStyles", "output-styles", "output styles"),
    ("monitors", "monitors/monitors.json", "monitors"),
    ("themes", "", "themes"),
    ("channels", "", "channels"),
    ("dependencies", "", "the other plugins that it depends on; install those yourself"),
    ("settings", "settings.json", "settings for its own host"),
    ("workflows", "workflows", "workflows"),
    ("keybinds", "", "key bindings"),
    ("help_entries", "", "help pages"),
    ("provides", "", "a sidecar for Synaps's terminal"),
    ("", "bin", "the programs in bin/, which are not put on the PATH"),
    ("", ".gitmodules", "git submodules, which are not fetched"),
];

/// What a folder has, apart from a program that speaks the extension protocol.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub about: About,
    pub texts: Texts,
    pub servers: BTreeMap<String, Server>,
    pub hooks: Vec<CommandHook>,
    pub settings: Vec<Setting>,
    /// All that cannot work here, each in a few words.
    pub unsupported: Vec<String>,
}

/// What a plugin says of itself.
#[derive(Clone, Debug, Default)]
pub struct About {
    pub name: Option<String>,
    pub version: Option<String>,
    pub description: Option<String>,
}

/// A value that a bundle's servers take from the user, as `${user_config.KEY}`.
#[derive(Clone, Debug)]
pub struct Setting {
    pub key: String,
    pub is_required: bool,
    pub is_secret: bool,
    pub is_path: bool,
    pub default: Option<Value>,
}

impl Contents {
    /// `has_program` says that it has one, and so has no room for servers or command hooks.
    pub fn read(folder: &Path, has_program: bool) -> Result<Self, PluginError> {
        let folder = &Folder::closed(folder)?;
        let order = if has_program { [OWN, SYNAPS, CLAUDE] } else { [CLAUDE, SYNAPS, OWN] };
        let mut contents = Self::default();
        let manifest = match order.into_iter().find(|file| folder.has(file)) {
            Some(file) => folder.json(file)?,
            None if folder.has(MCPB) && !folder.has(SKILL) => folder.json(MCPB)?,
            None => Value::Null,
        };
        let text = |key: &str| manifest[key].as_str().map(str::to_owned);
        contents.about = About {
            name: text("name"),
            version: text("version"),
            description: text("description"),
        };
        let declared = [&manifest["user_config"], &manifest["userConfig"]];
        contents.settings =
            declared.into_iter().filter_map(Value::as_object).flatten().map(Setting::new).collect();
        if !has_program && mcpb::is_manifest(&manifest) {
            contents
                .servers
                .insert(text("name").unwrap_or("server".into()), mcpb::server(&manifest)?);
            return Ok(contents);
        }

        contents.texts = Texts::of_plugin(folder, &manifest)?;
        contents.add_synaps_commands(&manifest, has_program);
        if folder.has(SKILL) && manifest.is_null() {
            contents.about.name = contents.texts.skills.last().map(|skill| skill.name.clone());
        } else {
            contents.add_programs(folder, &manifest, has_program)?;
        }
        contents.list_what_texts_lack();
        Ok(contents)
    }

    /// Whether it has MCP servers or command hooks.
    pub fn runs_anything(&self) -> bool {
        !self.servers.is_empty() || !self.hooks.is_empty()
    }

    fn add_programs(
        &mut self,
        folder: &Folder,
        manifest: &Value,
        has_program: bool,
    ) -> Result<(), PluginError> {
        let Self { servers, hooks, unsupported, .. } = self;
        if has_program {
            let files =
                [".mcp.json", "hooks/hooks.json"].into_iter().filter(|file| folder.has(file));
            unsupported.extend(files.map(|file| format!("{file}, beside a program of its own")));
        } else {
            *servers = Server::of_plugin(folder, manifest, unsupported)?;
            *hooks = CommandHook::of_plugin(folder, manifest, unsupported)?;
        }
        for (key, file, what) in FOREIGN_PARTS {
            let is_declared = !one_or_many(&manifest[key]).is_empty();
            if is_declared
                || !file.is_empty() && !has_program && !folder.has(OWN) && folder.has(file)
            {
                unsupported.push(what.into());
            }
        }
        Ok(())
    }

    /// Of Synaps's four kinds, one is a prompt, and one is for the plugin's program.
    fn add_synaps_commands(&mut self, manifest: &Value, has_program: bool) {
        for command in one_or_many(&manifest["commands"]).iter().filter(|it| it.is_object()) {
            let field = |key: &str| command[key].as_str();
            let name = field("name").unwrap_or("that is declared in place");
            let skill = self.texts.skills.iter().find(|skill| field("skill") == Some(&skill.name));
            if let Some((skill, prompt)) = skill.zip(field("prompt")) {
                let skill = skill.as_command();
                self.texts.commands.push(PromptCommand {
                    name: one_word(name),
                    description: field("description").unwrap_or(prompt).to_owned(),
                    body: format!("{}\n\n{prompt}", skill.body),
                    ..skill
                });
            } else if !has_program || command["interactive"] != true {
                self.unsupported.push(format!("the command {name}, which is not a prompt"));
            }
        }
    }

    /// Gives each caveat once, with all that it holds for.
    fn list_what_texts_lack(&mut self) {
        let Texts { skills, commands, left_out, .. } = &self.texts;
        let of_skills = skills.iter().map(|it| (it.name.clone(), &it.caveats));
        let of_commands = commands.iter().map(|it| (format!("/{}", it.name), &it.caveats));
        let mut names = BTreeMap::<_, Vec<_>>::new();
        for (name, caveats) in of_skills.chain(of_commands) {
            caveats.iter().for_each(|caveat| names.entry(caveat).or_default().push(name.clone()));
        }
        self.unsupported.dedup();
        self.unsupported.extend(left_out.iter().cloned());
        self.unsupported.extend(
            names.iter().map(|(caveat, names)| format!("in {}: {caveat}", names.join(", "))),
        );
    }
}

impl Setting {
    fn new((key, declared): (&String, &Value)) -> Self {
        let home = |name: &str| std::env::var(name).ok().filter(|_| name == "HOME");
        let fill = |value: &Value| match value.as_str() {
            Some(text) => {
                template::fill(&with_users_folders(text), home).unwrap_or(text.to_owned()).into()
            }
            None => value.clone(),
        };
        let default = match &declared["default"] {
            Value::Null => None,
            Value::Array(items) => (!items.is_empty()).then(|| items.iter().map(fill).collect()),
            value => Some(fill(value)),
        };
        Self {
            key: key.clone(),
            is_required: declared["required"] == true,
            is_secret: declared["sensitive"] == true,
            is_path: declared["type"] == "directory" || declared["type"] == "file",
            default,
        }
    }
}
