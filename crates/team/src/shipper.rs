//! Sending this machine's audit log to the database. Where to go on from is always the database's to say, so a
//! lost answer or a crash leaves no gap and no duplicate.

use std::{io, ops::ControlFlow, time::Duration};

use serde::Deserialize;
use tokio::{task::spawn_blocking, time::Instant};
use turnhouse_gate::audit::{self, Head, SignedCheckpoint, Snapshot};
use turnhouse_home::Home;

use crate::{error::TeamError, member::Member};

const BATCH_BYTES: usize = 1 << 20;
/// Signing reads the whole log.
const SIGN_EVERY: Duration = Duration::from_secs(300);
/// So does checking it.
const CHECK_EVERY: Duration = Duration::from_secs(3600);

pub(crate) struct Shipper {
    home: Home,
    member: Member,
    receipt: Receipt,
    /// When the last checkpoint was made, and how many records had been shipped then.
    signed: Option<(Instant, u64)>,
    checked: Option<Instant>,
}

#[derive(Default, Deserialize)]
struct Receipt {
    /// The end of the chain in the database.
    head: Option<Head>,
    /// The next record did not follow from that, and so no later one can.
    is_forked: bool,
    policy: Option<i32>,
}

#[derive(Default)]
struct Shipment {
    after: u64,
    lines: Vec<Vec<u8>>,
    is_full: bool,
}

impl Shipper {
    pub(crate) async fn start(home: Home, member: Member) -> Result<Self, TeamError> {
        let mut shipper =
            Self { home, member, receipt: Receipt::default(), signed: None, checked: None };
        shipper.send(&Shipment::default(), false).await?;
        Ok(shipper)
    }

    /// The revision of the team's policy, as of the last answer.
    pub(crate) fn policy_revision(&self) -> Option<i32> {
        self.receipt.policy
    }

    /// Now and then, tells the team if the log no longer has what was shipped. The chain shows a change to the newest record, but
    /// one to an older record shows only here.
    pub(crate) async fn check_the_past(&mut self) -> Result<(), TeamError> {
        if self.checked.is_none_or(|at| at.elapsed() >= CHECK_EVERY) {
            if let Some(head) = self.receipt.head.clone() {
                self.compare_with(head).await?;
            }
            self.checked = Some(Instant::now());
        }
        Ok(())
    }

    async fn compare_with(&self, head: Head) -> Result<(), TeamError> {
        let home = self.home.clone();
        let fault = blocking(move || {
            let log = Snapshot::take(&home)?;
            let fault = audit::verify(&log, Some(&head), log.oldest_seq()?)?.fault;
            Ok::<_, io::Error>(fault.filter(|fault| fault.seq <= head.seq))
        });
        let Some(fault) = fault.await? else { return Ok(()) };
        tracing::error!(%fault, "the audit log differs from what this machine has shipped");
        let sql = "SELECT turnhouse.report_rewrite($1, $2)";
        self.member.database.execute(sql, &[&self.member.id, &fault.seq.cast_signed()]).await
    }

    /// Ships the next records, if there are any, and says that the machine is there. Gives whether more are waiting.
    pub(crate) async fn ship(&mut self, stops: bool) -> Result<bool, TeamError> {
        let (home, shipped) = (self.home.clone(), self.receipt.head.as_ref().map(|head| head.seq));
        let batch = match self.receipt.is_forked {
            true => Shipment::default(),
            false => blocking(move || read(&home, shipped)).await?,
        };
        self.send(&batch, stops).await?;
        Ok(batch.is_full)
    }

    /// Signs the log and ships that checkpoint, if one is due.
    pub(crate) async fn sign(&mut self) -> Result<(), TeamError> {
        let is_due =
            |(at, size): (Instant, u64)| at.elapsed() >= SIGN_EVERY && size < self.shipped();
        if self.receipt.is_forked || !self.signed.is_none_or(is_due) {
            return Ok(());
        }
        self.signed = Some((Instant::now(), self.shipped()));
        let home = self.home.clone();
        let note = blocking(move || audit::sign(&home, None)).await?;
        let size = note.parse::<SignedCheckpoint>().map_err(io::Error::other)?.size;
        // A checkpoint of records that the database lacks would read as a log that has been cut.
        while self.shipped() < size && self.ship(false).await? {}
        if self.shipped() < size {
            return Ok(());
        }
        let sql = "SELECT turnhouse.ship_checkpoint($1, $2, $3)";
        self.member.database.execute(sql, &[&self.member.id, &size.cast_signed(), &note]).await
    }

    fn shipped(&self) -> u64 {
        self.receipt.head.as_ref().map_or(0, |head| head.seq)
    }

    async fn send(
        &mut self,
        Shipment { after, lines, .. }: &Shipment,
        stops: bool,
    ) -> Result<(), TeamError> {
        let Member { database, id, .. } = &self.member;
        let sql = "SELECT turnhouse.ship($1, $2, $3, $4)::text";
        let receipt: Receipt =
            database.fetch_one(sql, &[id, &after.cast_signed(), lines, &stops]).await?;
        if receipt.is_forked {
            tracing::error!(
                after,
                "the audit log does not go on from what was shipped, so no more of it is"
            );
        }
        self.receipt =
            Receipt { is_forked: receipt.is_forked || self.receipt.is_forked, ..receipt };
        Ok(())
    }
}

fn read(home: &Home, shipped: Option<u64>) -> io::Result<Shipment> {
    let log = Snapshot::take(home)?;
    let after = shipped.map_or_else(|| log.oldest_seq().map(|seq| seq.saturating_sub(1)), Ok)?;
    let mut batch = Shipment { after, ..Shipment::default() };
    if log.newest_seq()? <= after {
        return Ok(batch);
    }
    log.sync()?;
    let mut bytes = 0;
    log.after(after, |_, line| {
        batch.lines.push(line.to_vec());
        bytes += line.len();
        batch.is_full = bytes >= BATCH_BYTES;
        if batch.is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(batch)
}

async fn blocking<T: Send + 'static, E: Into<TeamError> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, TeamError> {
    spawn_blocking(work).await.map_err(io::Error::from)?.map_err(Into::into)
}
