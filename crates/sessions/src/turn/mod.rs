//! A turn, from its request to its one ending. A session runs one at a time.

mod active;
mod capacity;
mod children;
mod journal;
mod recovery;
mod request;
mod step;
mod task;
mod turns;

pub use children::ChildSessions;
pub use request::{TurnRequest, Work};
pub use turns::Turns;
