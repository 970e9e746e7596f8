//! Jobs: prompts that wait in a queue until a worker runs them.
//!
//! A [`Spec`] is what is submitted. A [`Queue`] is in a team's PostgreSQL, or on a machine with no team in SQLite,
//! and both follow the rules in `queue/mod.rs`. A [`Worker`] is an ordinary client of its own machine's daemon, so
//! each job passes that machine's gate and runs in its sandbox.
//!
//! Start with `worker/attempt.rs`, which takes one job from its claim to its ending.

mod error;
mod job;
pub mod queue;
mod settings;
mod spec;
mod worker;

pub use self::{
    error::QueueError,
    job::{Answer, Job, JobResult, State},
    queue::Queue,
    settings::JobSettings,
    spec::{InvalidSpec, JobLimits, Spec, check_label},
    worker::{Daemon, Worker, WorkerOptions},
};
