//! Which of a session's turns are still in effect, given its rewinds.
//!
//! A rewind to a turn makes the session what it was just before that turn. That holds also if the turn is
//! itself a rewind, which is all that a redo is.

use std::collections::{HashMap, HashSet};

use turnhouse_protocol::{EventKind, Rewind};
use turnhouse_store::{Store, StoreError};

#[derive(Clone, Copy)]
pub(crate) enum Part {
    Files,
    Conversation,
}

/// A session's turns, in order.
pub(crate) struct Timeline(Vec<Turn>);

struct Turn {
    id: String,
    rewind: Option<Rewind>,
}

impl Timeline {
    pub(crate) async fn load(store: &Store, session_id: &str) -> Result<Self, StoreError> {
        Self::with(store, session_id, rewinds(store, session_id).await?).await
    }

    /// The turns whose messages a rewind has taken out of the conversation.
    pub(crate) async fn withdrawn(
        store: &Store,
        session_id: &str,
    ) -> Result<HashSet<String>, StoreError> {
        let rewinds = rewinds(store, session_id).await?;
        if rewinds.is_empty() {
            return Ok(HashSet::new());
        }
        let timeline = Self::with(store, session_id, rewinds).await?;
        let in_effect: HashSet<_> = timeline.in_effect(Part::Conversation).into_iter().collect();
        let turns = timeline.0.into_iter().enumerate();
        Ok(turns.filter(|(at, _)| !in_effect.contains(at)).map(|(_, turn)| turn.id).collect())
    }

    pub(crate) fn has(&self, turn_id: &str) -> bool {
        self.place(turn_id).is_some()
    }

    /// This turn and those after it. None if there is no such turn.
    pub(crate) fn turns_from(&self, turn_id: &str) -> Option<Vec<String>> {
        Some(self.0[self.place(turn_id)?..].iter().map(|turn| turn.id.clone()).collect())
    }

    pub(crate) fn all(&self) -> Vec<String> {
        self.0.iter().map(|turn| turn.id.clone()).collect()
    }

    /// The last turn that is no rewind, and of which one of these parts is still in effect.
    pub(crate) fn to_undo(&self, parts: &[Part]) -> Option<&str> {
        let in_effect = parts.iter().flat_map(|part| self.in_effect(*part));
        in_effect.filter(|at| self.0[*at].rewind.is_none()).max().map(|at| &*self.0[at].id)
    }

    /// The last rewind that has not been undone, unless the session has gone on since.
    pub(crate) fn to_redo(&self) -> Option<&str> {
        let mut undone = Vec::new();
        for (at, turn) in self.0.iter().enumerate() {
            match turn.rewind.as_ref().map(|it| (it, self.place(&it.to_turn_id))) {
                None => undone.clear(),
                Some((rewind, _)) if !rewind.files && !rewind.conversation => {}
                Some((_, Some(to))) if self.0[to].rewind.is_some() => undone.retain(|it| *it < to),
                Some(_) => undone.push(at),
            }
        }
        undone.pop().map(|at| &*self.0[at].id)
    }

    /// Their places, newest first.
    fn in_effect(&self, part: Part) -> Vec<usize> {
        let mut in_effect = Vec::new();
        let mut end = self.0.len();
        while let Some(at) = end.checked_sub(1) {
            let applies = |rewind: &&Rewind| match part {
                Part::Files => rewind.files,
                Part::Conversation => rewind.conversation,
            };
            let to = self.0[at]
                .rewind
                .as_ref()
                .filter(applies)
                .and_then(|it| self.place(&it.to_turn_id));
            if to.is_none() {
                in_effect.push(at);
            }
            end = to.unwrap_or(at).min(at);
        }
        in_effect
    }

    fn place(&self, turn_id: &str) -> Option<usize> {
        self.0.iter().rposition(|turn| turn.id == turn_id)
    }

    async fn with(
        store: &Store,
        session_id: &str,
        mut rewinds: HashMap<String, Rewind>,
    ) -> Result<Self, StoreError> {
        let turns = store.turns_of(session_id).await?.into_iter();
        Ok(Self(turns.map(|turn| Turn { rewind: rewinds.remove(&turn.id), id: turn.id }).collect()))
    }
}

/// By the id of each one's own turn.
async fn rewinds(store: &Store, session_id: &str) -> Result<HashMap<String, Rewind>, StoreError> {
    let events = store.rewinds(session_id).await?.into_iter();
    let rewinds = events.filter_map(|event| match event.kind {
        EventKind::Rewound(rewind) => Some((event.turn_id, rewind)),
        _ => None,
    });
    Ok(rewinds.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A turn is its id, or `ID>TO` for a rewind, with `f` or `c` after that for only one part.
    fn timeline(written: &str) -> Timeline {
        let turn = |word: &str| Turn {
            id: word[..1].to_owned(),
            rewind: word.get(2..3).map(|to| {
                let mut rewind = Rewind::default();
                rewind.to_turn_id = to.to_owned();
                rewind.files = !word.ends_with('c');
                rewind.conversation = !word.ends_with('f');
                rewind
            }),
        };
        Timeline(written.split(' ').map(turn).collect())
    }

    #[test]
    fn undo_walks_back_and_redo_walks_forth() {
        // The turns, then the conversation, what an undo would take, and what a redo would.
        let rows = [
            ("1 2", "21", Some("2"), None),
            ("1 2 A>2", "1", Some("1"), Some("A")),
            ("1 2 A>2 B>1", "", None, Some("B")),
            ("1 2 A>2 B>1 C>B", "1", Some("1"), Some("A")),
            ("1 2 A>2 B>1 C>B D>A", "21", Some("2"), None),
            ("1 2 A>2 3", "31", Some("3"), None),
            ("1 2 A>2 3 B>3", "1", Some("1"), Some("B")),
            ("1 2 A>2f", "A21", Some("2"), Some("A")),
            ("1 2 A>2c", "1", Some("2"), Some("A")),
        ];
        for (written, conversation, undo, redo) in rows {
            let timeline = timeline(written);
            let places = timeline.in_effect(Part::Conversation);
            assert_eq!(
                String::from_iter(places.iter().map(|at| &*timeline.0[*at].id)),
                conversation
            );
            assert_eq!(timeline.to_undo(&[Part::Files, Part::Conversation]), undo, "{written}");
            assert_eq!(timeline.to_redo(), redo, "{written}");
        }
    }
}
