//! The store on a real database, in a temporary folder.

use std::{fs, ops::Deref, path::Path, thread::JoinHandle};

use rusqlite::Connection;
use tempfile::TempDir;
use turnhouse_gate::audit::{Checkpoint, Head, MirrorUpdate};
use turnhouse_home::{Bell, Durability, Home};
use turnhouse_protocol::{Ending, Event, EventKind};

use crate::{
    NewEvent, Opener, Result, Store, StoreError, Submission,
    schema::{MIGRATIONS, VERSION},
};

/// Names a turn, and what happens in it.
type Step = (&'static str, EventKind);

fn new_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("run")).unwrap();
    folder
}

/// Dropping it closes the store.
struct Open {
    store: Option<Store>,
    committer: Option<JoinHandle<()>>,
}

impl Deref for Open {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.store.as_ref().unwrap()
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.store = None;
        self.committer.take().unwrap().join().unwrap();
    }
}

fn open(folder: &TempDir) -> Result<Open> {
    let (bell, rings) = Bell::new();
    let (store, mut writer) = Store::open(&Home::at(folder.path()), Opener::Owner, bell)?;
    let committer = std::thread::spawn(move || {
        for () in rings {
            let batch = writer.take_queued();
            writer.commit(batch, &MirrorUpdate::default(), Durability::Written).unwrap();
            writer.run_chores();
        }
    });
    Ok(Open { store: Some(store), committer: Some(committer) })
}

/// A new store with these top-level sessions. It lasts as long as its folder.
async fn store_with(sessions: &[&str]) -> (TempDir, Open) {
    let folder = new_folder();
    let store = open(&folder).unwrap();
    for id in sessions {
        create(&store, id, None).await;
    }
    (folder, store)
}

async fn create(store: &Store, id: &str, parent: Option<&str>) {
    store.create_session(id, parent, None, &Default::default()).await.unwrap();
}

/// Appends the steps in one write. Each turn's idempotency key is its id.
async fn append(store: &Store, id: &str, steps: impl IntoIterator<Item = Step>) -> Result<()> {
    let mut session = store.session(id).await?.unwrap();
    let mut events = Vec::new();
    for (seq, (turn, kind)) in (session.last_seq + 1..).zip(steps) {
        let submission = Submission { key: Some(turn.into()), request: None };
        let event = NewEvent::new(&Event::new(id, turn, Some(seq), kind), &submission)?;
        event.apply_to(&mut session);
        events.push(event);
    }
    store.append(events.into(), Durability::Written).await?;
    let stored = store.session(id).await?.unwrap();
    assert_eq!((session.last_seq, session.title), (stored.last_seq, stored.title));
    Ok(())
}

fn queued(turn: &'static str, prompt: &str) -> Step {
    (turn, EventKind::turn_queued(prompt.to_owned().into()))
}

fn started(turn: &'static str) -> Step {
    (turn, EventKind::turn_started())
}

fn finished(turn: &'static str) -> Step {
    (turn, EventKind::TurnFinished(Ending::default()))
}

async fn all_events(store: &Store, id: &str) -> Vec<Event> {
    store.events(id, 0, usize::MAX).await.unwrap().events
}

#[tokio::test]
async fn the_title_is_the_start_of_the_first_prompt() {
    let cases = [
        ("Hello".to_owned(), "Hello".to_owned()),
        ("\n  First line\nSecond line".into(), "First line".into()),
        (String::new(), String::new()),
        ("x".repeat(81), "x".repeat(80)),
        ("語".repeat(27), "語".repeat(26)),
    ];
    for (prompt, title) in cases {
        let (_folder, store) = store_with(&["s"]).await;
        append(&store, "s", [queued("a", &prompt), queued("b", "Later")]).await.unwrap();
        assert_eq!(store.session("s").await.unwrap().unwrap().title, title);
    }
}

#[tokio::test]
async fn a_page_has_the_events_that_fit_and_at_least_one() {
    let (_folder, store) = store_with(&["s"]).await;
    append(&store, "s", [started("a"), started("a"), started("a")]).await.unwrap();
    let size = store.replay("s", 0, 0).await.unwrap()[0].json.get().len();
    let cases: [(u64, usize, &[u64]); 7] = [
        (0, 3 * size, &[1, 2, 3]),
        (0, 3 * size - 1, &[1, 2]),
        (0, 0, &[1]),
        (1, size, &[2]),
        (1, usize::MAX, &[2, 3]),
        (3, usize::MAX, &[]),
        (u64::MAX, usize::MAX, &[]),
    ];
    for (after, bytes, expected) in cases {
        let events = store.replay("s", after, bytes).await.unwrap();
        let found: Vec<_> = events.iter().map(|event| event.seq).collect();
        assert_eq!(found, expected, "{bytes} bytes after {after}");
    }
}

#[tokio::test]
async fn turns_are_found_again_after_a_restart() {
    let (folder, store) = store_with(&["s"]).await;
    append(&store, "s", [queued("a", ""), queued("b", ""), finished("a")]).await.unwrap();
    drop(store);

    let store = open(&folder).unwrap();
    for (id, expected) in [("a", Some((1, Some(3)))), ("b", Some((2, None))), ("c", None)] {
        for turn in [store.turn(id).await, store.turn_by_key("s", id).await] {
            let found = turn.unwrap().map(|turn| (turn.queued_seq, turn.finished_seq));
            assert_eq!(found, expected, "{id}");
        }
    }
    let unfinished = store.unfinished_turns().await.unwrap();
    assert_eq!(Vec::from_iter(unfinished.into_iter().map(|turn| turn.id)), ["b"]);
    assert_eq!(store.last_ending("s").await.unwrap(), Some(3));
}

#[tokio::test]
async fn an_append_that_fails_stores_none_of_its_events() {
    let (_folder, store) = store_with(&["s"]).await;
    let queued_twice = [queued("a", "Hello"), started("a"), queued("a", "Again")];
    assert!(append(&store, "s", queued_twice).await.is_err());
    assert!(all_events(&store, "s").await.is_empty());
    assert!(store.turn("a").await.unwrap().is_none());
    assert_eq!(store.session("s").await.unwrap().unwrap().title, "");
}

#[tokio::test]
async fn a_fork_has_the_turns_that_had_finished_by_the_cut() {
    let (_folder, store) = store_with(&["s"]).await;
    let steps = [queued("a", ""), queued("b", ""), finished("a"), queued("c", ""), finished("b")];
    append(&store, "s", steps).await.unwrap();
    for (cut, count) in [(0, 0), (2, 0), (3, 2), (4, 2), (5, 4)] {
        let id = format!("fork-{cut}");
        assert!(store.fork("s", &id, cut).await.unwrap());
        let events = all_events(&store, &id).await;
        assert_eq!(events.len(), count, "{id}");
        for (seq, event) in (1..).zip(events) {
            assert_eq!((event.seq, &event.session_id), (Some(seq), &id));
            let turn = store.turn(&event.turn_id).await.unwrap().unwrap();
            assert_eq!(turn.session_id, id);
            assert!(turn.finished_seq.is_some());
        }
    }
}

/// The sessions `root`, `other`, `child` and `grandchild`, numbered from 1 in that order.
async fn store_with_a_family() -> (TempDir, Open) {
    let (folder, store) = store_with(&["root", "other"]).await;
    create(&store, "child", Some("root")).await;
    create(&store, "grandchild", Some("child")).await;
    (folder, store)
}

async fn listed(store: &Store, parent: Option<&str>, before: Option<u64>, count: usize) -> String {
    let sessions = store
        .sessions(
            crate::Filter { parent_id: parent.map(str::to_owned), ..Default::default() },
            before,
            count,
        )
        .await
        .unwrap();
    Vec::from_iter(sessions.sessions.into_iter().map(|session| session.id)).join(" ")
}

#[tokio::test]
async fn sessions_are_listed_newest_first() {
    let (_folder, store) = store_with_a_family().await;
    let cases = [
        (None, None, 9, "grandchild child other root"),
        (None, None, 1, "grandchild"),
        (None, Some(3), 9, "other root"),
        (None, Some(u64::MAX), 1, "grandchild"),
        (Some("root"), None, 9, "child"),
        (Some("other"), None, 9, ""),
    ];
    for (parent, before, count, expected) in cases {
        assert_eq!(listed(&store, parent, before, count).await, expected);
    }
}

#[tokio::test]
async fn a_family_is_gone_once_it_is_hidden_and_leaves_no_row_once_it_is_purged() {
    let (_folder, store) = store_with_a_family().await;
    append(&store, "child", [queued("a", "")]).await.unwrap();
    let family = store.family("root").await.unwrap();
    assert_eq!(family, ["grandchild", "child", "root"]);
    store.hide(family.clone()).await.unwrap();
    assert_eq!(listed(&store, None, None, 9).await, "other");
    assert!(store.turn("a").await.unwrap().is_none());
    assert!(store.unfinished_turns().await.unwrap().is_empty());
    assert_eq!(store.hidden().await.unwrap(), family);

    store.purge(family).await.unwrap();
    assert!(all_events(&store, "child").await.is_empty());
    assert!(store.hidden().await.unwrap().is_empty());
    assert!(store.check().await.unwrap().is_empty());
}

#[tokio::test]
async fn what_a_query_recalls() {
    let (_folder, store) = store_with(&[]).await;
    let here = Path::new("/here");
    let fillers = (3..=crate::memory::MEMORIES_KEPT).map(|number| number.to_string());
    let latest = ["Tests run nightly", "東京に住んでいる", "Tests run nightly"].map(String::from);
    for text in ["Dropped as the oldest".to_owned()].into_iter().chain(fillers).chain(latest) {
        store.remember(here, "note", text).await.unwrap();
    }
    store.remember(Path::new("/there"), "note", "Tests are slow".into()).await.unwrap();
    let cases: [(&str, &[&str]); 6] = [
        ("tests", &["Tests run nightly"]),
        ("running or walking", &["Tests run nightly"]),
        ("\"nightly* NOT (", &["Tests run nightly"]),
        ("東京", &["東京に住んでいる"]),
        ("oldest", &[]),
        ("slow", &[]),
    ];
    for (query, expected) in cases {
        let found = store.recall(here, query, 9).await.unwrap();
        assert_eq!(Vec::from_iter(found.into_iter().map(|it| it.text)), expected, "{query}");
    }
}

#[test]
fn the_checkpoint_never_goes_back() {
    let folder = new_folder();
    let (_store, mut writer) =
        Store::open(&Home::at(folder.path()), Opener::Owner, Bell::new().0).unwrap();
    assert!(writer.audit_mirror().unwrap().is_none());
    for (saved, kept) in [(2, 2), (1, 2), (3, 3)] {
        let head = Head { seq: saved, hash: String::new() };
        let update = MirrorUpdate {
            checkpoint: Some(Checkpoint { head, settled: 0 }),
            ..Default::default()
        };
        let batch = writer.take_queued();
        writer.commit(batch, &update, Durability::Written).unwrap();
        assert_eq!(writer.audit_mirror().unwrap().unwrap().head().seq, kept);
    }
}

#[tokio::test]
async fn a_write_that_fails_does_not_fail_its_batch() {
    // A session can be created only once.
    let cases = [
        (["a", "b", "c"], [true; 3]),
        (["a", "a", "b"], [true, false, true]),
        (["a"; 3], [true, false, false]),
    ];
    for (ids, successes) in cases {
        let folder = new_folder();
        let (store, mut writer) =
            Store::open(&Home::at(folder.path()), Opener::Owner, Bell::new().0).unwrap();
        let settings = Default::default();
        let [a, b, c] = ids.map(|id| store.create_session(id, None, None, &settings));
        let commit = async {
            let batch = writer.take_queued();
            writer.commit(batch, &MirrorUpdate::default(), Durability::Written).unwrap();
        };
        let (a, b, c, ()) = tokio::join!(biased; a, b, c, commit);
        assert_eq!([a, b, c].map(|result| result.is_ok()), successes);
        let created = store.sessions(Default::default(), None, 9).await.unwrap().sessions.len();
        assert_eq!(created, successes.iter().filter(|it| **it).count());
    }
}

#[tokio::test]
async fn every_earlier_format_is_migrated() {
    for version in 1..=VERSION {
        let folder = new_folder();
        let db = Connection::open(folder.path().join("sessions.db")).unwrap();
        db.execute_batch(&MIGRATIONS[..version as usize].concat()).unwrap();
        db.pragma_update(None, "user_version", version).unwrap();
        db.execute_batch(
            "INSERT INTO sessions (id, created_at, settings) VALUES ('old', '', '{}')",
        )
        .unwrap();
        drop(db);

        let store = open(&folder).unwrap();
        create(&store, "new", Some("old")).await;
        assert_eq!(listed(&store, None, None, 9).await, "new old", "{version}");
    }
}

#[test]
fn a_later_format_is_refused_and_left_as_it_is() {
    let folder = new_folder();
    let path = folder.path().join("sessions.db");
    Connection::open(&path).unwrap().pragma_update(None, "user_version", VERSION + 1).unwrap();
    let before = fs::read(&path).unwrap();
    assert!(matches!(open(&folder), Err(StoreError::Newer { found, .. }) if found == VERSION + 1));
    assert!(fs::read(&path).unwrap() == before);
}
