//! Picks each token of a reply, and notices a reply that goes round in circles.

use std::collections::HashSet;

use serde::Deserialize;

/// Transformers' default.
const TOP_K: usize = 50;
const LONGEST_CYCLE: usize = 128;
/// A cycle counts as a loop when it has come this often, and has filled this many tokens.
const LOOP_REPEATS: usize = 4;
const LOOP_TOKENS: usize = 128;

/// A model's own settings, from `generation_config.json`.
#[derive(Default, Deserialize)]
pub(crate) struct Sampling {
    do_sample: Option<bool>,
    temperature: Option<f64>,
    top_k: Option<usize>,
    top_p: Option<f64>,
    repetition_penalty: Option<f32>,
}

pub(crate) struct Sampler {
    temperature: f64,
    top_k: usize,
    top_p: f64,
    repetition_penalty: Option<f32>,
    random: fastrand::Rng,
}

impl Sampler {
    pub(crate) fn new(model: &Sampling, temperature: Option<f64>) -> Self {
        let samples = model.do_sample == Some(true);
        let by_default = if samples { model.temperature.unwrap_or(1.0) } else { 0.0 };
        Self {
            temperature: temperature.unwrap_or(by_default),
            top_k: model.top_k.unwrap_or(TOP_K),
            top_p: model.top_p.unwrap_or(1.0),
            repetition_penalty: model.repetition_penalty.filter(|penalty| *penalty > 0.0),
            random: fastrand::Rng::new(),
        }
    }

    /// `context` is the prompt and the reply so far.
    pub(crate) fn pick(&mut self, mut logits: Vec<f32>, context: &[u32]) -> u32 {
        if let Some(penalty) = self.repetition_penalty {
            for &token in context.iter().collect::<HashSet<_>>() {
                if let Some(logit) = logits.get_mut(token as usize) {
                    *logit = if *logit > 0.0 { *logit / penalty } else { *logit * penalty };
                }
            }
        }
        let candidates = likeliest(logits, if self.temperature > 0.0 { self.top_k } else { 1 });
        match candidates[..] {
            [] => 0,
            [(only, _)] => only,
            [(best, top), ..] => self.draw(&candidates, top).unwrap_or(best),
        }
    }

    /// Draws from the first candidates that together reach `top_p`.
    fn draw(&mut self, candidates: &[(u32, f32)], top: f32) -> Option<u32> {
        let running_totals: Vec<f64> = (candidates.iter())
            .scan(0.0, |total, (_, logit)| {
                *total += (f64::from(logit - top) / self.temperature).exp();
                Some(*total)
            })
            .collect();
        let reaching = |mass| running_totals.partition_point(|total| *total < mass);
        let kept = running_totals.get(reaching(running_totals.last()? * self.top_p.min(1.0)))?;
        Some(candidates.get(reaching(kept * self.random.f64()))?.0)
    }
}

/// The `count` best tokens with their logits, best first. A count of 0 means all.
fn likeliest(logits: Vec<f32>, count: usize) -> Vec<(u32, f32)> {
    let best_first = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1);
    let mut tokens: Vec<_> = (0..).zip(logits).collect();
    if (1..tokens.len()).contains(&count) {
        tokens.select_nth_unstable_by(count - 1, best_first);
        tokens.truncate(count);
    }
    tokens.sort_unstable_by(best_first);
    tokens
}

/// Small models fall into loops that they never leave. Stopping them there, unlike a penalty on
/// every repeated token, does no harm to a reply that quotes a path or a line of code.
pub(crate) fn is_looping(reply: &[u32]) -> bool {
    (1..=LONGEST_CYCLE).any(|cycle| {
        let span = LOOP_TOKENS.max(cycle * LOOP_REPEATS);
        let tail = reply.len().checked_sub(span).map(|start| &reply[start..]);
        tail.is_some_and(|tail| tail[cycle..] == tail[..span - cycle])
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// How often each of four tokens comes in 1,000 picks, to the nearest tenth.
    fn tenths(settings: Value, temperature: Option<f64>) -> [u32; 4] {
        let mut sampler = Sampler::new(&serde_json::from_value(settings).unwrap(), temperature);
        sampler.random.seed(1);
        let mut counts = [0; 4];
        for _ in 0..1000 {
            counts[sampler.pick([2.0, 4.0, 1.0, 3.0].map(f32::ln).into(), &[1]) as usize] += 1;
        }
        counts.map(|count| (count + 50) / 100)
    }

    #[test]
    fn picks_follow_the_settings() {
        assert_eq!(tenths(json!({"temperature": 0.7}), None), [0, 10, 0, 0]);
        assert_eq!(tenths(json!({"do_sample": true}), None), [2, 4, 1, 3]);
        assert_eq!(tenths(json!({"do_sample": true}), Some(0.0)), [0, 10, 0, 0]);
        assert_eq!(tenths(json!({"top_k": 2}), Some(1.0)), [0, 6, 0, 4]);
        assert_eq!(tenths(json!({"top_k": 0, "top_p": 0.6}), Some(1.0)), [0, 6, 0, 4]);
        assert_eq!(tenths(json!({}), Some(0.01)), [0, 10, 0, 0]);
        assert_eq!(tenths(json!({"repetition_penalty": 1.5}), None), [0, 0, 0, 10]);
    }

    #[test]
    fn a_loop_takes_many_tokens_and_several_repeats() {
        let cycles = |cycle: u32, length: u32| Vec::from_iter((0..length).map(|at| at % cycle));
        assert!(!is_looping(&cycles(3, 127)));
        assert!(is_looping(&cycles(3, 128)));
        assert!(!is_looping(&cycles(100, 399)));
        assert!(is_looping(&cycles(100, 400)));
    }
}
