//! Workflows: steps that the user has written down, each of which is a child agent.

mod file;
mod run;

pub use file::Workflow;
pub(crate) use file::description;
pub use run::{Report, WorkflowRun};
