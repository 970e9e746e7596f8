//! An MCP server that a bundle brings.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    error::PluginError,
    folder::Folder,
    variables::{PROJECT, ROOT},
};

/// Its texts may have `${NAME}`, `${workspace}`, `${user_config.KEY}` and the names in
/// [`variables`](crate::variables).
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Server {
    #[serde(rename = "type")]
    transport: Option<String>,
    /// A program's name, or a path from the plugin's folder.
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: Option<String>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    #[serde(flatten)]
    other: BTreeMap<String, Value>,
}

impl Server {
    /// Those of `.mcp.json` and of the manifest, by name.
    pub(crate) fn of_plugin(
        folder: &Folder,
        manifest: &Value,
        unsupported: &mut Vec<String>,
    ) -> Result<BTreeMap<String, Self>, PluginError> {
        let tables =
            folder.tables::<BTreeMap<String, Self>>(manifest, "mcpServers", ".mcp.json")?;
        let mut servers = BTreeMap::new();
        for (name, server) in tables.into_iter().flatten() {
            if let Some(why) = server.obstacle() {
                unsupported.push(format!("the MCP server {name}: {why}"));
                continue;
            }
            let ignored = server
                .other
                .keys()
                .filter(|key| !["description", "title", "note"].contains(&key.as_str()));
            unsupported.extend(ignored.map(|key| format!("the `{key}` of the MCP server {name}")));
            servers.insert(name, server.normalised()?);
        }
        Ok(servers)
    }

    /// Spells its variables in one way, and checks that its paths stay in the plugin's folder.
    pub(crate) fn normalised(mut self) -> Result<Self, PluginError> {
        let root = format!("${{{ROOT}}}");
        let lists =
            self.args.iter_mut().chain(self.env.values_mut()).chain(self.headers.values_mut());
        for text in lists.chain(&mut self.command).chain(&mut self.cwd).chain(&mut self.url) {
            *text = text
                .replace("${__dirname}", &root)
                .replace(&format!("${{{PROJECT}}}"), "${workspace}")
                .replace("${pathSeparator}", "/")
                .replace("${/}", "/");
            *text = with_users_folders(text);
            if text.split_once(&root).is_some_and(|(_, path)| climbs_out(path)) {
                return Err(PluginError::Outside(text.as_str().into()));
            }
        }
        self.command = self.command.map(|command| command.replacen(&root, ".", 1));
        match self.command.as_deref().filter(|command| climbs_out(command)) {
            Some(command) => Err(PluginError::Outside(command.into())),
            None => Ok(self),
        }
    }

    fn obstacle(&self) -> Option<String> {
        match self.transport.as_deref() {
            Some(kind @ ("sse" | "ws" | "websocket")) => Some(format!(
                "it uses the transport `{kind}`, and Turnhouse has only stdio and streamable HTTP"
            )),
            _ if self.other.get("disabled") == Some(&true.into()) => {
                Some("it is switched off".into())
            }
            _ if self.command.is_some() == self.url.is_some()
                || self.url.as_deref() == Some("") =>
            {
                Some("it needs either a `command` or a `url`".into())
            }
            _ => None,
        }
    }
}

/// MCPB has a variable for each of these folders.
pub(crate) fn with_users_folders(text: &str) -> String {
    ["Desktop", "Documents", "Downloads"].iter().fold(text.to_owned(), |text, name| {
        text.replace(&format!("${{{}}}", name.to_uppercase()), &format!("${{HOME}}/{name}"))
    })
}

/// Whether a path has more `..` than it has gone down, at any point.
pub fn climbs_out(path: &str) -> bool {
    let step = |depth: usize, part: &str| match part {
        "" | "." => Some(depth),
        ".." => depth.checked_sub(1),
        _ => Some(depth + 1),
    };
    path.split(['/', '\\']).try_fold(0, step).is_none()
}
