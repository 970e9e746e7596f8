//! The daemon's async runtime, and the thread that looks after it while it is busy.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::Receiver,
    },
    thread,
    time::{Duration, Instant},
};

use tokio::runtime::{Builder, Handle, Runtime};
use turnhouse_home::Bell;

/// More than most machines' cores would give, so that a few large messages cannot occupy them all.
const MIN_WORKERS: usize = 4;
const NUDGE_EVERY: Duration = Duration::from_millis(10);
const RELEASE_EVERY: Duration = Duration::from_secs(3);

pub fn runtime() -> io::Result<Runtime> {
    turnhouse_process::memory::map_large_blocks();
    let workers = thread::available_parallelism().map_or(0, usize::from).max(MIN_WORKERS);
    let (bell, rings) = Bell::new();
    let awake = Arc::new(AtomicUsize::new(workers));
    let (on_park, on_unpark) = (awake.clone(), awake.clone());
    let runtime = Builder::new_multi_thread()
        .worker_threads(workers)
        .on_thread_park(move || _ = on_park.fetch_sub(1, Relaxed))
        .on_thread_unpark(move || {
            on_unpark.fetch_add(1, Relaxed);
            bell.ring();
        })
        .enable_all()
        .build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().name("upkeep".into()).spawn(move || keep_up(&handle, &awake, &rings))?;
    Ok(runtime)
}

/// It sleeps for as long as the workers do.
fn keep_up(runtime: &Handle, awake: &AtomicUsize, rings: &Receiver<()>) {
    while rings.recv().is_ok() {
        let release_due = Instant::now() + RELEASE_EVERY;
        while let Some(left) = release_due.checked_duration_since(Instant::now()) {
            thread::sleep(NUDGE_EVERY);
            if awake.load(Relaxed) > 0 {
                // If the worker that was watching the sockets is deep in a large message, nobody
                // watches them until another wakes. An empty task wakes one.
                runtime.spawn(async {});
            } else {
                let _ = rings.recv_timeout(left);
            }
        }
        turnhouse_process::memory::release_unused();
    }
}
