//! `turnhouse job wait`, and the waiting that it shares with `job watch`.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use turnhouse_home::Home;
use turnhouse_jobs::{
    JobResult, Queue, QueueError, State,
    queue::{Selection, Topic},
};
use turnhouse_protocol::Costs;

use super::{count, describe};
use crate::{commands::worker, failure::Failure, ui::terminal};

const TEMPLATE: &str = "{wide_bar} {pos}/{len} {msg} {elapsed}";
const POLL: Duration = Duration::from_secs(1);
/// A job that no worker has taken in this time is worth a word.
const UNCLAIMED: Duration = Duration::from_secs(5);

/// Paces a command that looks at the queue until something has happened.
pub(super) struct Poller<'a> {
    home: &'a Home,
    queue: &'a Queue,
    news: watch::Receiver<()>,
    /// Notes go above it.
    bar: ProgressBar,
    began: Instant,
    woke: Instant,
    last_round: Option<Instant>,
    /// What has been said, so that it is said once.
    said: HashSet<String>,
}

impl<'a> Poller<'a> {
    pub(super) fn new(home: &'a Home, queue: &'a Queue, bar: ProgressBar) -> Self {
        let now = Instant::now();
        Self {
            home,
            queue,
            news: queue.listen(Topic::News),
            bar,
            began: now,
            woke: now,
            last_round: None,
            said: HashSet::new(),
        }
    }

    /// Waits for news. It rests for longer than the last look took, so a large batch does not load the database.
    pub(super) async fn pause(&mut self) {
        sleep((self.woke.elapsed() * 3).min(POLL)).await;
        let _ = timeout(POLL, self.news.changed()).await;
        self.woke = Instant::now();
    }

    /// Once a second, sees to it that the jobs can end at all. Gives whether it was time to.
    pub(super) async fn make_a_round(&mut self, ids: &[String]) -> Result<bool, Failure> {
        if self.last_round.is_some_and(|at| at.elapsed() < POLL) {
            return Ok(false);
        }
        self.last_round = Some(Instant::now());
        self.queue.reap().await?;
        worker::start_if_none_runs(self.home, self.queue).await?;
        let mut selection =
            Selection { names: Some(ids.to_vec()), limit: Some(1), ..Selection::default() };
        if self.queue.list(&selection).await?.is_empty() {
            return Err(QueueError::NoJob(ids.first().cloned().unwrap_or_default()).into());
        }
        selection.states = vec![State::Running, State::Waiting];
        if !self.queue.list(&selection).await?.is_empty() {
            self.began = Instant::now();
        } else if self.queue.is_of_a_team() && self.began.elapsed() > UNCLAIMED {
            self.say("note: no worker has taken it yet; `turnhouse team status` shows the workers and their labels".into());
        }
        Ok(true)
    }

    /// Jobs go on while the database is away, so a wait does too.
    pub(super) fn unless_away<T>(
        &mut self,
        looked: Result<T, Failure>,
    ) -> Result<Option<T>, Failure> {
        match looked {
            Err(Failure::Queue(error)) if error.is_passing() => {
                self.say(format!("warning: {error}; trying again"));
                Ok(None)
            }
            looked => looked.map(Some),
        }
    }

    pub(super) fn say(&mut self, note: String) {
        if self.said.insert(note.clone()) {
            self.bar.suspend(|| terminal::note(note));
        }
    }
}

/// The results so far.
struct Gathered {
    pending: Vec<String>,
    /// Kept only to be printed together.
    kept: Option<HashMap<String, JobResult>>,
    unsuccessful: usize,
    costs: Costs,
}

pub(super) async fn run(
    home: &Home,
    queue: &Queue,
    ids: Vec<String>,
    json: bool,
) -> Result<(), Failure> {
    let style =
        ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar =
        ProgressBar::new(ids.len() as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    let mut poller = Poller::new(home, queue, bar);
    let mut gathered = Gathered {
        pending: ids.clone(),
        kept: json.then(HashMap::new),
        unsuccessful: 0,
        costs: Costs::default(),
    };
    loop {
        let looked = gathered.look(&mut poller).await;
        poller.unless_away(looked)?;
        if gathered.pending.is_empty() {
            break;
        }
        poller.pause().await;
    }
    poller.bar.finish_and_clear();
    if let Some(kept) = &gathered.kept {
        terminal::json(
            &json!({"results": Vec::from_iter(ids.iter().filter_map(|id| kept.get(id)))}),
        )?;
    } else if ids.len() > 1 {
        terminal::note(format!("{} ended{}", count(ids.len()), gathered.summary()));
    }
    if gathered.unsuccessful == 0 {
        Ok(())
    } else {
        Err(Failure::Jobs(gathered.unsuccessful, ids.len()))
    }
}

impl Gathered {
    async fn look(&mut self, poller: &mut Poller<'_>) -> Result<(), Failure> {
        while !self.pending.is_empty()
            && let results = poller.queue.results(&self.pending).await?
            && !results.is_empty()
        {
            let ended = HashSet::<_>::from_iter(results.iter().map(|result| &result.job_id));
            self.pending.retain(|id| !ended.contains(id));
            results.into_iter().try_for_each(|result| self.take(result, &poller.bar))?;
        }
        poller.bar.set_message(self.summary().trim_start_matches(", ").to_owned());
        if self.pending.is_empty() || !poller.make_a_round(&self.pending).await? {
            return Ok(());
        }
        let waiting = Selection {
            names: Some(self.pending.clone()),
            states: vec![State::Waiting],
            ..Selection::default()
        };
        for job in poller.queue.list(&waiting).await? {
            let id = &job.job_id;
            for request in &job.asking {
                poller.say(format!("{id} waits for approval of: {}\n  `turnhouse job watch {id}` shows all of it, and asks", describe(request)));
            }
        }
        Ok(())
    }

    fn take(&mut self, result: JobResult, bar: &ProgressBar) -> Result<(), Failure> {
        self.unsuccessful += usize::from(result.state != State::Completed);
        self.costs.add(result.outcome.ending.cost, result.outcome.ending.currency.clone());
        bar.inc(1);
        match &mut self.kept {
            Some(kept) => drop(kept.insert(result.job_id.clone(), result)),
            None => bar.suspend(|| terminal::json(&result))?,
        }
        Ok(())
    }

    fn summary(&self) -> String {
        let unsuccessful =
            (self.unsuccessful > 0).then(|| format!(", {} not completed", self.unsuccessful));
        let cost = terminal::money(&self.costs).map(|cost| format!(", cost {cost}"));
        unsuccessful.into_iter().chain(cost).collect()
    }
}
