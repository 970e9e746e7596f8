//! Finding, in few requests, what a server rejects in a list when it does not say.

use std::ops::Range;

#[derive(Debug, PartialEq)]
pub(crate) enum Finding {
    /// The first item that is rejected by itself.
    Culprit(usize),
    /// The only item, so that the server may as well reject any.
    Suspect(usize),
    /// The server takes only this many, which may be none.
    Limit(usize),
    /// The list is not what the server objects to.
    Elsewhere,
}

/// `accepts` tries a part of the list on the server.
pub(crate) async fn search<E, F: Future<Output = Result<bool, E>>>(
    count: usize,
    accepts: impl Fn(Range<usize>) -> F,
) -> Result<Finding, E> {
    if count == 0 || accepts(0..count).await? || !accepts(0..0).await? {
        return Ok(Finding::Elsewhere);
    }
    if count == 1 {
        return Ok(Finding::Suspect(0));
    }
    // The lengths of the longest prefix known to pass, and of the shortest known not to.
    let (mut passes, mut fails) = (0, count);
    while fails - passes > 1 {
        let middle = passes.midpoint(fails);
        if accepts(0..middle).await? {
            passes = middle;
        } else {
            fails = middle;
        }
    }
    let is_limit = match passes {
        0 => !accepts(count - 1..count).await?,
        _ => accepts(passes..fails).await?,
    };
    Ok(if is_limit { Finding::Limit(passes) } else { Finding::Culprit(passes) })
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::ready};

    use futures_util::FutureExt;

    use super::*;

    fn find(count: usize, rule: impl Fn(Range<usize>) -> bool) -> Finding {
        let probes = Cell::new(0);
        let accepts = |part| {
            probes.set(probes.get() + 1);
            ready(Ok::<_, ()>(rule(part)))
        };
        let finding = search(count, accepts).now_or_never().unwrap().unwrap();
        assert!(probes.get() <= count.max(1).ilog2() + 4);
        finding
    }

    #[test]
    fn every_culprit_and_every_limit_is_found_in_few_probes() {
        for count in 2..40 {
            for at in 0..count {
                assert_eq!(find(count, |part| !part.contains(&at)), Finding::Culprit(at));
                assert_eq!(find(count, |part| part.len() <= at), Finding::Limit(at));
            }
        }
    }

    #[test]
    fn a_list_is_not_blamed_for_what_happens_without_it_too() {
        assert_eq!(find(9, |_| true), Finding::Elsewhere);
        assert_eq!(find(9, |_| false), Finding::Elsewhere);
        assert_eq!(find(1, |part| part.is_empty()), Finding::Suspect(0));
        assert_eq!(find(0, |_| false), Finding::Elsewhere);
    }
}
