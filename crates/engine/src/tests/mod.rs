//! Whole turns, with a scripted model, a journal in memory, and tools that only echo. The gate and
//! its audit log are real, in a temporary home.

mod approvals;
mod fixture;
mod turns;

pub(crate) use fixture::outline;
