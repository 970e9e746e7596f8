//! Child agents, and the two ways of arranging them: workflows and staged tasks.
//!
//! A child agent is a turn in a session of its own, within the authority of the turn that starts
//! it. There is one way to start one, [`Agents::run_child`], which the `agent` tool, each step of a
//! workflow and each stage of a task all use. Where sessions come from is behind [`Children`].

mod agents;
mod child;
mod library;
mod profile;
mod shelf;
mod stages;
mod workflow;

pub use agents::{AgentLimits, Agents};
pub use child::{Child, Children, Origin, RunningChild, SpawnError};
pub use library::{Index, Library};
pub use profile::{Profile, SpellCheck};
pub use shelf::{LibraryError, ShelfEntry};
pub use stages::{StagedTask, stage_models};
pub use workflow::{Report, Workflow, WorkflowRun};
