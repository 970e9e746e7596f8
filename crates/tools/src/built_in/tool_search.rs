use std::collections::{BTreeMap, HashSet};

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_engine::{
    Halt,
    tool::{Call, Outcome},
};
use turnhouse_gate::ToolPermit;
use turnhouse_home::text;
use turnhouse_protocol::extension::{ToolOutput, ToolSpec};

use super::TOOL_SEARCH;
use crate::definition::{BuiltIn, Listing, ToolServices};

const MAX_FOUND: usize = 8;
const MAX_SUMMARY_BYTES: usize = 200;
/// So that a request costs the same, however many extensions there are.
const MAX_OWNERS_BYTES: usize = 400;
/// How many times more a word counts in a name than in a description.
const NAME_WEIGHT: f64 = 3.0;

#[derive(Deserialize, JsonSchema)]
pub(super) struct ToolSearch {
    /// What the tool should do, in a few words, or its name
    #[schemars(length(min = 1, max = 1000))]
    query: String,
}

impl BuiltIn for ToolSearch {
    const NAME: &'static str = TOOL_SEARCH;
    const DESCRIPTION: &'static str =
        "Find more tools, which you can call from then on. They are from:";
    const IS_READ_ONLY: bool = true;
    const IS_REMEMBERED: bool = false;

    fn offer(mut spec: ToolSpec, listing: &Listing<'_>) -> Option<ToolSpec> {
        let mut counts = BTreeMap::<_, usize>::new();
        listing.deferred.iter().for_each(|id| *counts.entry(id).or_default() += 1);
        let owners =
            Vec::from_iter(counts.iter().map(|(id, count)| format!(" {id} ({count})"))).join(",");
        spec.description += text::cut(&owners, MAX_OWNERS_BYTES);
        (!counts.is_empty()).then_some(spec)
    }

    async fn run(self, _: ToolPermit, call: &Call<'_>, _: &ToolServices) -> Result<Outcome, Halt> {
        let mut tools = call.nesting.callable();
        tools.retain(|tool| tool.name.contains('_'));
        let found = best_matches(&self.query, &tools);
        call.turn.briefing.offer(found.iter().map(|tool| tool.name.clone()));
        let line = |ToolSpec { name, description, .. }: &ToolSpec| {
            format!(
                "\n{name}: {}",
                text::cut(description.trim(), MAX_SUMMARY_BYTES).replace('\n', " ")
            )
        };
        Ok(Outcome::Answered(ToolOutput::new(match &found[..] {
            [] => "No tool matches. Try other words.".to_owned(),
            found => {
                found.iter().fold("You can now call:".to_owned(), |text, tool| text + &line(tool))
            }
        })))
    }
}

/// The tools that the query names, or else those that share the most words with it. A word that few tools have
/// counts for more.
fn best_matches<'a>(query: &str, tools: &[&'a ToolSpec]) -> Vec<&'a ToolSpec> {
    let typed = HashSet::<_>::from_iter(query.split([' ', ',']));
    let named = Vec::from_iter(
        tools.iter().copied().filter(|it| typed.contains(&*it.name)).take(MAX_FOUND),
    );
    if !named.is_empty() {
        return named;
    }
    let indexed =
        Vec::from_iter(tools.iter().map(|tool| (words(&tool.name), words(&tool.description))));
    let mut scored = Vec::from_iter(tools.iter().map(|tool| (0.0, *tool)));
    let mut wanted = Vec::from_iter(words(query));
    // Sums of floats depend on their order.
    wanted.sort();
    for word in &wanted {
        let weight = |(name, description): &(HashSet<_>, HashSet<_>)| {
            NAME_WEIGHT * f64::from(has(name, word)) + f64::from(has(description, word))
        };
        let having = indexed.iter().filter(|it| weight(it) > 0.0).count().max(1);
        let rarity = (1.0 + tools.len() as f64 / having as f64).ln();
        scored.iter_mut().zip(&indexed).for_each(|((score, _), it)| *score += rarity * weight(it));
    }
    scored.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    scored
        .into_iter()
        .filter(|(score, _)| *score > 0.0)
        .take(MAX_FOUND)
        .map(|(_, tool)| tool)
        .collect()
}

/// Some scripts put no spaces between their words.
fn has(words: &HashSet<String>, word: &str) -> bool {
    words.contains(word) || !word.is_ascii() && words.iter().any(|it| it.contains(word))
}

/// In lower case and in the singular. `listIssues` and `list_issue` have the same.
fn words(text: &str) -> HashSet<String> {
    let letters = Vec::from_iter(text.chars());
    let is_one_word = |a: &char, b: &char| {
        a.is_alphanumeric() && b.is_alphanumeric() && !(a.is_lowercase() && b.is_uppercase())
    };
    let words = letters.chunk_by(is_one_word).filter(|word| word[0].is_alphanumeric());
    words
        .map(|word| String::from_iter(word).to_lowercase().trim_end_matches('s').to_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_or_a_rare_word_decides() {
        let specs = [
            ("gh_listIssues", "List the issues"),
            ("gh_get_issue", "Get the issue"),
            ("sky_now", "Get the weather, 查询天气预报"),
        ]
        .map(|(name, description)| ToolSpec::new(name, description, ().into()));
        let found = |query| {
            Vec::from_iter(best_matches(query, &specs.each_ref()).iter().map(|it| &*it.name))
        };
        assert_eq!(found("weather today"), ["sky_now"]);
        assert_eq!(found("list issue"), ["gh_listIssues", "gh_get_issue"]);
        assert_eq!(found("gh_get_issue"), ["gh_get_issue"]);
        assert_eq!(found("天气"), ["sky_now"]);
        assert!(found("pizza").is_empty());
    }
}
