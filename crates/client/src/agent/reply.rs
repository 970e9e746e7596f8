//! Makes a reply's deltas add up to its text, however often the subscription begins again.

use turnhouse_protocol::{EventKind, Role};

/// The reply that is being written.
#[derive(Default)]
pub(super) struct Reply {
    text: Stream,
    thinking: Stream,
    /// Deltas were missed, so later ones are of no use.
    has_gap: bool,
}

#[derive(Default)]
struct Stream {
    /// The bytes that have been passed on.
    given: usize,
    /// Where in the reply the next delta begins.
    position: usize,
}

impl Reply {
    /// Gives what is to be passed on for this event: less what is known, and with what was missed.
    pub(super) fn filter(&mut self, mut event: EventKind) -> Vec<EventKind> {
        let is_new = match &mut event {
            EventKind::TextDelta { text, .. } => !self.has_gap && self.text.keep_what_is_new(text),
            EventKind::ThinkingDelta { text, .. } => {
                !self.has_gap && self.thinking.keep_what_is_new(text)
            }
            _ => true,
        };
        let mut events = Vec::new();
        match &event {
            _ if !is_new => return events,
            EventKind::Lagged { replays, .. } => {
                self.has_gap = !*replays;
                self.text.position = 0;
                self.thinking.position = 0;
                return events;
            }
            EventKind::Message { message, .. } if message.role == Role::Assistant => {
                let whole = message.content.text();
                let missed = whole.get(self.text.given..).filter(|rest| !rest.is_empty());
                events.extend(missed.map(|rest| EventKind::text_delta(rest.into())));
                *self = Self::default();
            }
            EventKind::Retrying(_) | EventKind::ReplyDiscarded { .. } => *self = Self::default(),
            _ => {}
        }
        events.push(event);
        events
    }
}

impl Stream {
    /// False if nothing is.
    fn keep_what_is_new(&mut self, delta: &mut String) -> bool {
        let known = self.given.saturating_sub(self.position);
        self.position += delta.len();
        *delta = delta.get(known..).unwrap_or_default().to_owned();
        self.given += delta.len();
        !delta.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_text_is_doubled_or_lost() {
        let delta = |text: &str| EventKind::text_delta(text.into());
        let whole = json!({"type": "message", "role": "assistant", "content": "aébcd"});
        let whole: EventKind = serde_json::from_value(whole).unwrap();
        for events in [
            vec![delta("aé"), EventKind::replaying(), delta("a"), delta("ébc")],
            vec![delta("a"), EventKind::lagged(), delta("cd")],
            vec![],
        ] {
            let mut reply = Reply::default();
            let given = events.into_iter().chain([whole.clone()]).flat_map(|it| reply.filter(it));
            let text = given.filter_map(|event| match event {
                EventKind::TextDelta { text, .. } => Some(text),
                _ => None,
            });
            assert_eq!(text.collect::<String>(), "aébcd");
        }
    }
}
