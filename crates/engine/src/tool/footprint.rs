//! Which calls are independent of each other.

use std::path::PathBuf;

use serde_json::Value;

/// What a call touches.
#[derive(Clone, Debug)]
pub enum Footprint {
    /// Anything, so it runs alone.
    Exclusive,
    /// Child turns may touch anything, but are meant to run beside each other.
    Turns,
    /// All that is at or under a resolved path.
    Files { path: PathBuf, writes: bool },
    /// A tool that declared itself parallel. `resource` is its plugin and the value that it named.
    Sidecar { resource: Option<(String, Value)>, sees_files: bool, writes: bool },
}

impl Footprint {
    /// Whether a parent that is waiting for its children keeps another parent's child from having
    /// `wanted`. It does so only for what it has by name, or if it runs alone. If it held more, two
    /// parents could each block the other's child.
    pub(crate) fn holds_while_waiting(&self, wanted: &Self) -> bool {
        match (self, wanted) {
            (Self::Sidecar { .. }, Self::Sidecar { .. }) | (Self::Exclusive, _) => {
                self.conflicts_with(wanted)
            }
            _ => false,
        }
    }

    /// Whether it could make or change a link, and so change what another call's path means.
    pub(crate) fn may_change_links(&self) -> bool {
        match self {
            Self::Exclusive | Self::Turns => true,
            Self::Files { .. } => false,
            Self::Sidecar { sees_files, writes, .. } => *sees_files && *writes,
        }
    }

    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        use Footprint::{Exclusive, Files, Sidecar, Turns};
        match (self, other) {
            (Turns, Turns) => false,
            (Exclusive | Turns, _) | (_, Exclusive | Turns) => true,
            (Files { path: a, writes: x }, Files { path: b, writes: y }) => {
                (*x || *y) && (a.starts_with(b) || b.starts_with(a))
            }
            (Sidecar { resource: a, writes: x, .. }, Sidecar { resource: b, writes: y, .. }) => {
                (*x || *y) && a.is_some() && a == b
            }
            // Which files a sidecar uses cannot be told.
            (Files { writes: x, .. }, Sidecar { sees_files, writes: y, .. })
            | (Sidecar { sees_files, writes: y, .. }, Files { writes: x, .. }) => {
                (*x || *y) && *sees_files
            }
        }
    }
}
