//! The order in which tool hooks are asked about a value that they may change.

use std::collections::VecDeque;

/// Yields hooks' positions until each has seen the final value, or has made it. Each may change the
/// value once, so that two which both add to it still come to an end.
pub(super) struct Chain {
    unasked: VecDeque<usize>,
    has_changed: Vec<bool>,
}

impl Chain {
    pub(super) fn new(hooks: usize) -> Self {
        Self { unasked: (0..hooks).collect(), has_changed: vec![false; hooks] }
    }

    pub(super) fn next(&mut self) -> Option<usize> {
        self.unasked.pop_front()
    }

    /// Gives whether this hook's change is taken. If so, all the others are asked about it.
    pub(super) fn change_by(&mut self, hook: usize) -> bool {
        if std::mem::replace(&mut self.has_changed[hook], true) {
            return false;
        }
        self.unasked = (hook + 1..self.has_changed.len()).chain(0..hook).collect();
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whichever_hooks_change_the_value_all_see_the_last() {
        const HOOKS: usize = 4;
        for changers in 0..1 << HOOKS {
            let (mut chain, mut value, mut seen) = (Chain::new(HOOKS), 0, [None; HOOKS]);
            while let Some(hook) = chain.next() {
                if changers & 1 << hook != 0 && chain.change_by(hook) {
                    value += 1;
                }
                seen[hook] = Some(value);
            }
            assert_eq!(seen, [Some(u32::count_ones(changers)); HOOKS]);
        }
    }
}
