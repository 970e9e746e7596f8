use turnhouse_tools::Workspace;

const MAX_INSTRUCTIONS_BYTES: usize = 32 * 1024;

/// Holds nothing that changes from turn to turn, so that a provider's cache keeps working.
pub(crate) async fn default_system_prompt(workspace: &Workspace) -> String {
    let mut prompt = format!(
        "You are a helpful assistant. Use tools when they help. The workspace is {}. Give tools \
         paths that are relative to it.",
        workspace.path().display()
    );
    if let Some(instructions) = workspace.instructions(MAX_INSTRUCTIONS_BYTES).await {
        prompt += "\n\nInstructions from the workspace's AGENTS.md:\n\n";
        prompt += &instructions;
    } else if workspace.local_path().is_none() {
        // Reading it here would open the link for a turn that may never need it.
        prompt += " Before you work in it, read its AGENTS.md, if it has one.";
    }
    prompt
}
