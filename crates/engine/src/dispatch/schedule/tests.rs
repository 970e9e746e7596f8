//! Runs random calls against a small world on a paused clock, and compares that with running them
//! in order. The calls know nothing of `conflicts_with`: each reads, pauses, and writes.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    path::Path,
    time::Duration,
};

use futures_util::future::join_all;
use proptest::{collection::vec, prelude::*, sample::select};

use super::*;

const FILES: [&str; 4] = ["/w/a", "/w/ab", "/w/d/a", "/w/d/b"];
const RESOURCES: [&str; 2] = ["x", "y"];

type World = BTreeMap<&'static str, Vec<usize>>;

#[derive(Clone, Debug)]
struct Call {
    footprint: Footprint,
    touches: Vec<&'static str>,
    writes: bool,
    is_refused: bool,
    milliseconds: u64,
}

fn call() -> impl Strategy<Value = Call> {
    let paths = select(["/w", "/w/d"].into_iter().chain(FILES).collect::<Vec<_>>());
    (0..8, paths, select(&RESOURCES[..]), any::<bool>(), prop::bool::weighted(0.1), 0..5_u64)
        .prop_map(|(kind, path, resource, writes, is_refused, milliseconds)| {
            let named = Some(("acme".to_owned(), resource.into()));
            let (footprint, touches, writes) = match kind {
                0 => (Footprint::Exclusive, FILES.into_iter().chain(RESOURCES).collect(), writes),
                1 => (
                    Footprint::Sidecar { resource: named, sees_files: false, writes },
                    vec![resource],
                    writes,
                ),
                2 => (
                    Footprint::Sidecar { resource: None, sees_files: true, writes: false },
                    FILES.to_vec(),
                    false,
                ),
                _ => {
                    let beneath =
                        FILES.into_iter().filter(|file| Path::new(file).starts_with(path));
                    (Footprint::Files { path: path.into(), writes }, beneath.collect(), writes)
                }
            };
            Call { footprint, touches, writes, is_refused, milliseconds }
        })
}

/// Gives what the call saw as it began and as it ended.
async fn perform(number: usize, call: &Call, world: &RefCell<World>) -> [World; 2] {
    let look = || {
        call.touches
            .iter()
            .map(|key| (*key, world.borrow().get(key).cloned().unwrap_or_default()))
            .collect::<World>()
    };
    let before = look();
    tokio::time::sleep(Duration::from_millis(call.milliseconds)).await;
    let after = look();
    for (key, writers) in before.iter().filter(|_| call.writes) {
        world.borrow_mut().insert(key, [&writers[..], &[number]].concat());
    }
    [before, after]
}

struct Run {
    results: Vec<Option<[World; 2]>>,
    world: World,
    most_at_once: usize,
    milliseconds: u128,
}

fn run(calls: &[Call], max_parallel: Option<usize>) -> Run {
    let (world, at_once, most_at_once) = (&RefCell::default(), &Cell::new(0), &Cell::new(0));
    let runtime = paused_runtime();
    let now = || runtime.block_on(async { tokio::time::Instant::now() });
    let began = now();
    let results = runtime.block_on(async {
        let Some(max_parallel) = max_parallel else {
            let mut results = Vec::new();
            for (number, call) in calls.iter().enumerate() {
                results.push(if call.is_refused {
                    None
                } else {
                    Some(perform(number, call, world).await)
                });
            }
            return results;
        };
        let schedule = Schedule::new(max_parallel, usize::MAX);
        let tickets = Vec::from_iter(calls.iter().map(|_| schedule.ticket(None)));
        join_all(calls.iter().zip(tickets).map(|(call, ticket)| async move {
            ticket.front().await;
            if call.is_refused {
                return None;
            }
            ticket.clear(&call.footprint, || true).await;
            ticket.start();
            at_once.update(|count| count + 1);
            most_at_once.update(|most| most.max(at_once.get()));
            let result = perform(ticket.number - 1, call, world).await;
            at_once.update(|count| count - 1);
            Some(result)
        }))
        .await
    });
    Run {
        results,
        world: world.take(),
        most_at_once: most_at_once.get(),
        milliseconds: (now() - began).as_millis(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_outcome_equals_running_the_calls_in_order(calls in vec(call(), 0..40), max_parallel in 1..9_usize) {
        let (in_order, scheduled) = (run(&calls, None), run(&calls, Some(max_parallel)));
        prop_assert_eq!(scheduled.results, in_order.results);
        prop_assert_eq!(scheduled.world, in_order.world);
        prop_assert!(scheduled.most_at_once <= max_parallel);
    }
}

/// A call, which is a parent if it has children.
#[derive(Clone, Debug)]
struct Node(Call, Vec<Node>);

/// No parent names a resource, since two that do can truly need each other's.
fn node() -> impl Strategy<Value = Node> {
    call().prop_map(|call| Node(call, Vec::new())).prop_recursive(3, 24, 4, |child| {
        (call(), any::<(bool, bool, bool)>(), vec(child, 1..4)).prop_map(
            |(mut call, (is_exclusive, sees_files, writes), children)| {
                let parallel = Footprint::Sidecar { resource: None, sees_files, writes };
                call.footprint = if is_exclusive { Footprint::Exclusive } else { parallel };
                Node(call, children)
            },
        )
    })
}

async fn run_tree(schedule: &Schedule, parent: Option<&Ticket<'_>>, nodes: &[Node]) {
    let tickets = Vec::from_iter(nodes.iter().map(|_| schedule.ticket(parent)));
    join_all(nodes.iter().zip(tickets).map(|(Node(call, children), ticket)| async move {
        ticket.front().await;
        ticket.clear(&call.footprint, || true).await;
        ticket.start();
        tokio::time::sleep(Duration::from_millis(call.milliseconds)).await;
        Box::pin(run_tree(schedule, Some(&ticket), children)).await;
    }))
    .await;
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn nested_calls_always_end(nodes in vec(node(), 1..5), max_parallel in 1..5_usize, max_nested in 1..4_usize) {
        let schedule = Schedule::new(max_parallel, max_nested);
        let all = async { tokio::time::timeout(Duration::from_secs(60), run_tree(&schedule, None, &nodes)).await };
        prop_assert!(paused_runtime().block_on(all).is_ok());
    }
}

fn paused_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

fn write(path: &'static str) -> Call {
    let footprint = Footprint::Files { path: path.into(), writes: true };
    Call { footprint, touches: vec![path], writes: true, is_refused: false, milliseconds: 100 }
}

#[test]
fn independent_calls_do_overlap() {
    assert_eq!(run(&FILES.map(write), Some(3)).most_at_once, 3);
}

#[test]
fn pairs_on_four_files_take_two_steps() {
    let pairs = Vec::from_iter(FILES.into_iter().flat_map(|path| [write(path), write(path)]));
    assert_eq!(run(&pairs, Some(8)).milliseconds / 100, 2);
}
