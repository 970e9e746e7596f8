//! The permissions that a manifest may ask for.

use turnhouse_protocol::extension::HookKind;

pub const REGISTER_PROVIDERS: &str = "providers.register";
pub const REGISTER_TOOLS: &str = "tools.register";
pub const INVOKE_TOOLS: &str = "tools.invoke";
pub(crate) const INTERCEPT_TOOLS: &str = "tools.intercept";
pub const TRANSFORM_OUTPUT: &str = "tools.transform_output";
pub(crate) const READ_MEMORY: &str = "memory.read";
pub(crate) const WRITE_MEMORY: &str = "memory.write";
pub(crate) const WRITE_CONFIG: &str = "config.write";
pub(crate) const WATCH_CONFIG: &str = "config.subscribe";
pub const BLOCK_PROMPTS: &str = "prompts.block";
const SEE_MESSAGES: &str = "privacy.llm_content";
const SEE_SESSIONS: &str = "session.lifecycle";

const SYNAPS_ONLY: &str = "has no effect in Turnhouse";

/// Each permission, with what it means to the user.
pub(super) const ALL: [(&str, &str); 16] = [
    (REGISTER_PROVIDERS, "offer models, and see all that is sent to them"),
    (REGISTER_TOOLS, "offer tools to every model"),
    (INVOKE_TOOLS, "call other tools as a model can, and so read your workspace's files"),
    (INTERCEPT_TOOLS, "see tool calls and their output, and block or change the calls"),
    (TRANSFORM_OUTPUT, "replace tools' output"),
    (SEE_MESSAGES, "see prompts and replies, and add to prompts"),
    (BLOCK_PROMPTS, "refuse your prompts"),
    (SEE_SESSIONS, "add to the system prompt, and see whole sessions when they end"),
    (READ_MEMORY, "read its own notes"),
    (WRITE_MEMORY, "keep notes"),
    (WRITE_CONFIG, "change its own config"),
    (WATCH_CONFIG, SYNAPS_ONLY),
    ("context_providers.register", SYNAPS_ONLY),
    ("audio.input", SYNAPS_ONLY),
    ("audio.output", SYNAPS_ONLY),
    ("session.drive", SYNAPS_ONLY),
];

/// These do nothing without a hook.
pub const FOR_HOOKS: [&str; 5] =
    [INTERCEPT_TOOLS, TRANSFORM_OUTPUT, SEE_MESSAGES, BLOCK_PROMPTS, SEE_SESSIONS];

/// What a permission allows, in words for the user, or `None` if there is no such permission.
pub fn meaning(permission: &str) -> Option<&'static str> {
    ALL.iter().find(|(name, _)| *name == permission).map(|(_, meaning)| *meaning)
}

/// The permission that a hook of this kind needs.
pub fn for_hook(kind: HookKind) -> &'static str {
    match kind {
        HookKind::BeforeToolCall | HookKind::AfterToolCall => INTERCEPT_TOOLS,
        HookKind::OnSessionStart | HookKind::OnSessionEnd => SEE_SESSIONS,
        _ => SEE_MESSAGES,
    }
}

/// Whether a hook of this kind guards tool calls or requests, and so fails closed.
pub fn is_guard(kind: HookKind) -> bool {
    is_for_tools(kind) || kind == HookKind::BeforeRequest
}

pub(crate) fn is_for_tools(kind: HookKind) -> bool {
    for_hook(kind) == INTERCEPT_TOOLS
}
