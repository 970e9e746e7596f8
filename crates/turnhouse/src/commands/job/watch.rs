//! `turnhouse job watch`.

use std::io::{self, IsTerminal, Write};

use indicatif::ProgressBar;
use rustix::termios::{QueueSelector, tcflush};
use tokio::task::{JoinHandle, spawn_blocking};
use turnhouse_home::Home;
use turnhouse_jobs::{Answer, Queue, queue::Cursor};
use turnhouse_protocol::{ApprovalRequest, EventKind};

use super::{send, wait::Poller};
use crate::{
    failure::Failure,
    ui::{
        question::{self, Said},
        terminal,
        transcript::{self, Transcript},
    },
};

struct Watch<'a> {
    queue: &'a Queue,
    id: String,
    cursor: Cursor,
    transcript: Transcript,
    /// The request that was shown last, while it is open.
    shown: Option<ApprovalRequest>,
    /// A line that is being read from the terminal.
    typing: Option<JoinHandle<io::Result<String>>>,
}

pub(super) async fn run(home: &Home, queue: &Queue, name: &str, json: bool) -> Result<(), Failure> {
    let id = queue.job(name).await?.job_id;
    let transcript = Transcript::for_a_run(json);
    let mut watch =
        Watch { queue, id, cursor: Cursor::default(), transcript, shown: None, typing: None };
    let mut poller = Poller::new(home, queue, ProgressBar::hidden());
    loop {
        let looked = watch.look(&mut poller).await;
        if poller.unless_away(looked)? == Some(true) {
            break;
        }
        tokio::select! {
            () = poller.pause() => {}
            Some(line) = async { Some(watch.typing.as_mut()?.await) } => {
                watch.typing = None;
                let answered = watch.answer(&line.map_err(io::Error::from)??).await;
                poller.unless_away(answered)?;
            }
        }
    }
    let Some(result) = queue.results(&[watch.id]).await?.pop() else { return Ok(()) };
    result.outcome.notes.iter().for_each(|note| terminal::note(format!("note: {note}")));
    transcript::outcome(result.outcome.ending)
}

impl Watch<'_> {
    /// Shows what is new, and gives whether the job has ended.
    async fn look(&mut self, poller: &mut Poller<'_>) -> Result<bool, Failure> {
        // Before its events, so that none is missed at its end.
        let job = self.queue.job(&self.id).await?;
        if let Some((machine, session)) =
            job.machine.as_ref().zip(job.session_id.as_ref()).filter(|_| !self.transcript.json)
        {
            poller.say(format!("on {machine}, in session {session}"));
        }
        while let events = self.queue.events(&self.id, &mut self.cursor).await?
            && !events.is_empty()
        {
            for event in events {
                if let EventKind::TurnQueued { .. } = event.kind {
                    self.transcript = self.transcript.fresh();
                }
                self.transcript.show(&event)?;
            }
        }
        if job.state.has_ended() {
            return Ok(true);
        }
        self.shown.take_if(|shown| !job.asking.contains(shown));
        if let Some(request) =
            job.asking.into_iter().next().filter(|_| self.shown.is_none() && !self.transcript.json)
        {
            question::show(&request);
            self.ask(request)?;
        }
        poller.make_a_round(std::slice::from_ref(&self.id)).await.map(|_| false)
    }

    fn ask(&mut self, request: ApprovalRequest) -> io::Result<()> {
        if io::stdin().is_terminal() {
            // What was typed before a question is no answer to it.
            tcflush(io::stdin(), QueueSelector::IFlush)?;
            write!(io::stderr(), "Allow? [y]es, [N]o, or say why not: ")?;
            let read = || io::stdin().lines().next().unwrap_or_else(|| Ok(String::new()));
            self.typing.get_or_insert_with(|| spawn_blocking(read));
        } else {
            let which = format!("{} {}", self.id, request.approval_id);
            terminal::note(format!("answer with `turnhouse job approve {which}`, or `job deny`"));
        }
        self.shown = Some(request);
        Ok(())
    }

    async fn answer(&mut self, line: &str) -> Result<(), Failure> {
        let Some(request) = self.shown.take() else { return Ok(()) };
        let answer = match Said::of(line) {
            Said::Yes => Answer { allows: true, reason: None },
            Said::No => Answer { allows: false, reason: None },
            Said::Instead(reason) => Answer { allows: false, reason: Some(reason) },
            Said::Always | Said::Project | Said::Unclear => {
                terminal::note(question::HOW_TO_ANSWER);
                return Ok(self.ask(request)?);
            }
        };
        if !send(self.queue, &self.id, &request.approval_id, &answer).await? {
            terminal::note("(it had been settled already)");
        }
        Ok(())
    }
}
