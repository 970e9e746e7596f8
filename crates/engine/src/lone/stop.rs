//! Stop sequences, which not every provider has.

use turnhouse_protocol::{Block, api::ModelEnding};

/// Lets through the text of a reply that is sure to come before any stop sequence.
pub(super) struct StopFilter {
    sequences: Vec<String>,
    /// What may be the start of a sequence. None once one has been seen.
    held: Option<String>,
}

impl StopFilter {
    pub(super) fn new(sequences: &[String]) -> Self {
        Self { sequences: sequences.to_vec(), held: Some(String::new()) }
    }

    /// What is still held when the reply ends is never given. The ending has it.
    pub(super) fn pass(&mut self, more: String) -> String {
        if self.sequences.is_empty() {
            return more;
        }
        let Some(mut text) = self.held.take().map(|held| held + &more) else {
            return String::new();
        };
        if let Some((at, _)) = first(&text, &self.sequences) {
            text.truncate(at);
            return text;
        }
        let may_begin_one =
            |at: &usize| self.sequences.iter().any(|it| it.starts_with(&text[*at..]));
        let sure = text.char_indices().map(|(at, _)| at).find(may_begin_one).unwrap_or(text.len());
        self.held = Some(text.split_off(sure));
        text
    }
}

/// Ends the reply before the first sequence in its text, which may lie across blocks.
pub(super) fn cut(ending: &mut ModelEnding, sequences: &[String]) {
    if sequences.is_empty() {
        return;
    }
    let text: String = ending.content.iter().filter_map(Block::as_text).collect();
    let Some((mut left, sequence)) = first(&text, sequences) else { return };
    for block in std::mem::take(&mut ending.content) {
        match block.as_text() {
            Some(text) if text.len() >= left => {
                ending.content.extend((left > 0).then(|| Block::text(&text[..left])));
                break;
            }
            text => left -= text.map_or(0, str::len),
        }
        ending.content.push(block);
    }
    ending.stop_reason = Some("stop_sequence".into());
    ending.stop_sequence = Some(sequence.to_owned());
}

/// The sequence that is complete first, and where it begins.
fn first<'a>(text: &str, sequences: &'a [String]) -> Option<(usize, &'a str)> {
    let found = sequences.iter().filter_map(|it| Some((text.find(it)?, it.as_str())));
    found.min_by_key(|(at, sequence)| (at + sequence.len(), *at))
}

#[cfg(test)]
mod tests {
    use turnhouse_protocol::Content;

    use super::*;

    #[test]
    fn deltas_and_the_ending_agree_at_every_split() {
        let sequences = ["énd!".to_owned(), "nd".repeat(2), "xndnd".to_owned()];
        for (text, kept) in [("a énd b énd! c", "a énd b "), ("ndnd", ""), ("an é", "an é")] {
            for (at, _) in text.char_indices() {
                let pieces = [&text[..at], &text[at..]];
                let mut filter = StopFilter::new(&sequences);
                let shown = pieces.map(|piece| filter.pass(piece.to_owned())).concat();
                let mut ending = ModelEnding::default();
                ending.content = pieces.map(Block::text).into();
                cut(&mut ending, &sequences);
                assert_eq!(ending.stop_sequence.is_some(), kept != text);
                assert_eq!(Content::from(ending.content).text(), kept);
                assert_eq!(shown, kept.trim_end_matches('é'), "{text} at {at}");
            }
        }
    }
}
