use crate::permit::PermitMismatch;

/// What one tool call was approved for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolScope {
    /// `ID:tool` for an extension's tool, and otherwise its name.
    pub tool: String,
    /// What the rules and the user were shown: a path with its links resolved, a command line, or
    /// the whole input.
    pub subject: String,
    /// It was approved as a call that changes nothing.
    pub is_read_only: bool,
    /// Whether the user was asked about this very call, whatever the rules and the mode said.
    pub was_explicit: bool,
}

/// Proof that a tool call was approved, and that the decision is on record.
///
/// Whatever performs the call checks that it is within the permit's scope: a tool, that
/// the name is its own; a workspace, that the path still leads where it did.
#[must_use]
#[derive(Debug)]
pub struct ToolPermit(pub(crate) ToolScope);

impl ToolPermit {
    pub fn scope(&self) -> &ToolScope {
        &self.0
    }

    /// Checks that this permit is for the tool with this runtime name.
    pub fn check(&self, tool: &str) -> Result<(), PermitMismatch> {
        if self.0.tool == tool { Ok(()) } else { Err(PermitMismatch::of_tools(&self.0.tool, tool)) }
    }
}
