//! Reads plugins as people publish them: Agent Skills, prompt commands, the bundles of Claude Code and
//! Synaps, MCPB files, and marketplaces.
//!
//! Start at [`Contents::read`], which lists a folder's parts and all that cannot work here. It reads
//! nothing outside that folder. The crate runs nothing, and knows of no grant.

mod command;
mod contents;
pub mod dialect;
mod error;
mod folder;
pub mod front_matter;
mod hooks;
pub mod marketplace;
mod mcpb;
mod server;
mod skill;
mod texts;

pub use command::PromptCommand;
pub use contents::{About, Contents, Setting};
pub use error::PluginError;
pub use hooks::{CommandHook, HookPoint};
pub use server::{Server, climbs_out};
pub use skill::Skill;
pub use texts::{AgentFile, Texts};

/// The manifest of each kind of plugin, from the top of its folder.
pub mod manifests {
    pub const OWN: &str = "extension.json";
    pub const SYNAPS: &str = ".synaps-plugin/plugin.json";
    pub const CLAUDE: &str = ".claude-plugin/plugin.json";
    pub const MCPB: &str = "manifest.json";
    pub const SKILL: &str = "SKILL.md";
}

/// The variables by which a bundle names its own folder, its data folder and the session's.
pub mod variables {
    pub const ROOT: &str = "CLAUDE_PLUGIN_ROOT";
    pub const DATA: &str = "CLAUDE_PLUGIN_DATA";
    pub const PROJECT: &str = "CLAUDE_PROJECT_DIR";
}
