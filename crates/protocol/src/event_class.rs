//! What becomes of each kind of event. This is the only place that says so.

use crate::EventKind;

/// How an event is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventClass {
    /// It is stored before it is shown, and has a `seq`. Any other event is only shown live.
    pub is_stored: bool,
    /// It reaches the disk before it is shown, so it survives a power cut.
    pub is_synced: bool,
    /// It changes what later turns of the session are sent, or are allowed to do.
    pub is_history: bool,
}

impl EventKind {
    pub fn class(&self) -> EventClass {
        const LIVE: EventClass =
            EventClass { is_stored: false, is_synced: false, is_history: false };
        const STORED: EventClass = EventClass { is_stored: true, ..LIVE };
        const SYNCED: EventClass = EventClass { is_synced: true, ..STORED };
        const HISTORY: EventClass = EventClass { is_history: true, ..STORED };

        // No wildcard, so that a new kind of event does not compile until it has a class.
        match self {
            Self::TurnQueued { .. } => SYNCED,
            // A refusal takes the turn's messages back out of the history.
            Self::TurnFinished(ending) => {
                let is_history = ending.was_refused() || ending.was_stopped_by_the_gate();
                EventClass { is_history, ..SYNCED }
            }
            Self::Message { .. }
            | Self::Compacted(_)
            | Self::Injected { .. }
            | Self::Instructed { .. }
            | Self::ToolsFound { .. }
            | Self::Rewound(_)
            | Self::Damaged {} => HISTORY,
            Self::Retrying(retry) => EventClass { is_history: retry.drops_thinking, ..STORED },
            Self::ApprovalAnswered { covers, .. } => {
                EventClass { is_history: covers.is_some(), ..STORED }
            }
            Self::TurnStarted {}
            | Self::ReplyDiscarded { .. }
            | Self::ToolStarted { .. }
            | Self::ToolRequested { .. }
            | Self::ToolUsage { .. }
            | Self::ToolFinished { .. }
            | Self::Steered { .. }
            | Self::Stage { .. }
            | Self::ChildStarted(_)
            | Self::ChildFinished(_)
            | Self::ApprovalRequested(_)
            | Self::Unknown => STORED,
            Self::Notice { .. }
            | Self::TextDelta { .. }
            | Self::ThinkingDelta { .. }
            | Self::ToolProgress { .. }
            | Self::ModelProgress { .. }
            | Self::Lagged { .. } => LIVE,
        }
    }
}
