//! Subscribers that join and read at random, over a real store, against a list of all that happened.

use futures_util::FutureExt;
use proptest::{
    collection::vec,
    prelude::*,
    sample::Index,
    test_runner::{RngSeed, TestRunner},
};
use serde_json::Value;
use turnhouse_engine::SessionId;
use turnhouse_home::{Bell, Durability, Home};
use turnhouse_settings::Settings;
use turnhouse_store::{Opener, Store};

use super::{mailbox::ITEM_BYTES, *};
use crate::session::{OpenSessions, Session, Subscription};

const BOUND: usize = 2048;

#[derive(Clone, Debug)]
enum Step {
    Store { bytes: usize },
    Show { is_text: bool, bytes: usize },
    Join { after: Index },
    Read { who: Index, events: usize },
}

/// A delta is known by its number, also after it was merged with others.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Unit {
    Stored(u64),
    Delta { is_text: bool, number: usize },
    Lagged,
}

struct Reader {
    subscription: Subscription,
    due: Vec<Unit>,
    got: Vec<Unit>,
}

impl Reader {
    async fn join(session: &Arc<Session>, after: u64, last_seq: u64, reply: &[Unit]) -> Self {
        let subscription = session.subscribe(after, crate::Role::Watcher).await.unwrap();
        let replay = (after + 1..=last_seq).map(Unit::Stored);
        let so_far = reply.first().map(|_| Unit::Lagged).into_iter().chain(reply.iter().copied());
        let due = replay.chain(so_far).collect();
        Self { subscription, due, got: Vec::new() }
    }

    async fn read(&mut self, events: usize) {
        for _ in 0..events {
            let Some(json) = self.subscription.events.take().await.unwrap() else { return };
            let event: Value = serde_json::from_str(json.get()).unwrap();
            match (event["seq"].as_u64(), event["text"].as_str()) {
                (Some(seq), _) => self.got.push(Unit::Stored(seq)),
                (None, Some(text)) => self.got.extend(text.split_terminator(';').map(|number| {
                    let is_text = event["type"] == "text_delta";
                    Unit::Delta { is_text, number: number.parse().unwrap() }
                })),
                (None, None) => {
                    assert_eq!(event["type"], "lagged");
                    self.got.push(Unit::Lagged);
                }
            }
        }
    }

    fn is_owed(&mut self, unit: Unit) {
        self.due.push(unit);
        assert_eq!(self.subscription.events.wait().now_or_never(), Some(true), "it was not woken");
        let queue = self.subscription.events.mailbox.queue.lock();
        assert_eq!(queue.bytes, queue.items.iter().map(Item::bytes).sum::<usize>());
        // The notes that stand for what did not fit, and the one that comes before a replay.
        assert!(queue.bytes <= BOUND + 5 * ITEM_BYTES, "{} bytes wait", queue.bytes);
    }

    /// All came in order, but for runs of deltas, and `lagged` stands where each run begins.
    fn missed_only_what_it_was_told_of(&self) {
        let (mut got, mut was_told) = (self.got.iter().peekable(), false);
        for unit in &self.due {
            if got.next_if_eq(&unit).is_some() {
                was_told &= matches!(unit, Unit::Stored(_));
            } else {
                was_told |= got.next_if_eq(&&Unit::Lagged).is_some();
                assert!(was_told && matches!(unit, Unit::Delta { .. }), "{unit:?}: {:?}", self.got);
            }
        }
        assert_eq!(got.next(), None);
    }
}

async fn play(store: &Store, steps: Vec<Step>) {
    let id = SessionId::generate();
    store.create_session(&id, None, None, &Settings::default()).await.unwrap();
    let session = OpenSessions::new(store.clone()).open(&id, BOUND);
    let turn = &TurnId::from("turn");
    let (mut last_seq, mut reply) = (0, Vec::new());
    let mut prompt = Reader::join(&session, 0, 0, &[]).await;
    let mut others = vec![Reader::join(&session, 0, 0, &[]).await];
    for (number, step) in steps.into_iter().enumerate() {
        let unit = match step {
            Step::Store { bytes } => {
                let event = EventKind::injected("x".repeat(bytes));
                session.record(turn, vec![event], Durability::Written).await.unwrap();
                last_seq += 1;
                reply.clear();
                Unit::Stored(last_seq)
            }
            Step::Show { is_text, bytes } => {
                let delta = if is_text { EventKind::text_delta } else { EventKind::thinking_delta };
                session.show(turn, delta(format!("{number:0bytes$};")));
                reply.push(Unit::Delta { is_text, number });
                Unit::Delta { is_text, number }
            }
            Step::Join { after } => {
                let after = after.index(last_seq as usize + 3) as u64;
                others.push(Reader::join(&session, after, last_seq, &reply).await);
                continue;
            }
            Step::Read { who, events } => {
                who.get_mut(&mut others).read(events).await;
                continue;
            }
        };
        others.iter_mut().chain([&mut prompt]).for_each(|reader| reader.is_owed(unit));
        prompt.read(usize::MAX).await;
    }
    assert_eq!(prompt.got, prompt.due, "a reader that keeps up misses nothing");
    for reader in &mut others {
        reader.read(usize::MAX).await;
        reader.missed_only_what_it_was_told_of();
    }
}

fn step() -> impl Strategy<Value = Step> {
    let bytes = |most: usize| prop_oneof![3 => 0..20_usize, 1 => 0..most];
    prop_oneof![
        3 => bytes(2 * BOUND).prop_map(|bytes| Step::Store { bytes }),
        6 => (any::<bool>(), bytes(BOUND / 2)).prop_map(|(is_text, bytes)| Step::Show { is_text, bytes }),
        1 => any::<Index>().prop_map(|after| Step::Join { after }),
        4 => (any::<Index>(), 1..8_usize).prop_map(|(who, events)| Step::Read { who, events }),
    ]
}

#[test]
fn every_subscriber_gets_each_stored_event_in_order_and_is_told_what_it_missed() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("run")).unwrap();
    let (bell, rings) = Bell::new();
    let (store, mut writer) = Store::open(&Home::at(folder.path()), Opener::Owner, bell).unwrap();
    std::thread::spawn(move || {
        for () in rings {
            let batch = writer.take_queued();
            writer.commit(batch, &Default::default(), Durability::Written).unwrap();
        }
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let config = ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let case = |steps| {
        runtime.block_on(play(&store, steps));
        Ok(())
    };
    TestRunner::new(config).run(&vec(step(), 0..80), case).unwrap();
}
