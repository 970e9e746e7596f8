//! Reading and checking the audit logs that the machines have shipped.
//!
//! Each is copied into a folder that is laid out as a home is, so that it is searched and verified as this
//! machine's own is. That copy is also a witness: the database cannot change what has once been read.

use std::{
    fs,
    io::{self, Write},
    path::Path,
    time::Duration,
};

use turnhouse_gate::audit::{self, Fault, FaultKind, Head, SignedCheckpoint, Snapshot};
use turnhouse_home::{Home, files};

use crate::{database::Database, error::TeamError, status::Machine};

const PAGE_RECORDS: i64 = 5000;
/// Another command may be making a first copy.
const LOCK_TIMEOUT: Duration = Duration::from_secs(300);

/// What [`verify`] found of one machine's log.
pub struct Verified {
    pub records: u64,
    /// How many of them the machine has signed for.
    pub signed: u64,
    pub problem: Option<Problem>,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("it has rewritten its past: its own log no longer has record {0} as it shipped that")]
    Rewritten(u64),
    #[error("the database's copy of its log is not intact: {0}")]
    Broken(Fault),
    #[error("the database has a checkpoint for it that it has not signed")]
    Forged,
}

/// Brings the copy of a machine's log up to date, and gives the home that holds it.
pub async fn copy(home: &Home, database: &Database, machine: &Machine) -> Result<Home, TeamError> {
    let (copy, _lock) = open(home, machine)?;
    let log = Snapshot::take(&copy)?;
    let file = files::open_to_append(&copy.audit_log())?;
    // A copy that was cut short may end in part of a line.
    let mut whole = 0;
    if !ends_a_line(&file)? {
        log.for_each(|line| {
            whole += line.len() as u64 + 1;
            Ok(())
        })?;
        file.set_len(whole)?;
    }
    download(database, machine, log.newest_seq()?, &file).await?;
    Ok(copy)
}

/// Reads all of a machine's log anew, and checks it against its chain, its newest checkpoint, and this machine's copy.
pub async fn verify(
    home: &Home,
    database: &Database,
    machine: &Machine,
) -> Result<Verified, TeamError> {
    let (copy, _lock) = open(home, machine)?;
    let sql = "SELECT to_json(note)::text FROM turnhouse.checkpoints WHERE machine = $1 ORDER BY size DESC LIMIT 1";
    // Before the records, so that it is of none that are shipped meanwhile.
    let note: Option<String> = database.fetch(sql, &[&machine.id]).await?.pop();
    let fresh = tempfile::NamedTempFile::new_in(copy.data())?;
    download(database, machine, 0, fresh.as_file()).await?;

    let signed = note.map(|it| {
        it.parse::<SignedCheckpoint>().ok().filter(|it| it.signer.origin() == machine.key)
    });
    let is_forged = matches!(signed, Some(None));
    let log = Snapshot::of_files(&[fresh.path().to_owned()])?;
    let witnessed = head_of(&copy)?;
    // A checkpoint is of a log from its first record.
    let signed = signed.flatten().filter(|_| machine.first_seq == 1);
    let report = match &signed {
        Some(signed) => audit::verify_signed(&log, witnessed.as_ref(), signed)?,
        None => audit::verify(&log, witnessed.as_ref(), machine.first_seq)?,
    };
    let newest = log.newest_seq()?;
    let cut =
        (newest < machine.records).then_some(FaultKind::CutOff { checkpoint: machine.records });
    let fault =
        report.fault.or(cut.map(|kind| Fault { seq: newest + 1, kind, file: None, line: None }));
    if fault.is_none() {
        fresh.persist(copy.audit_log()).map_err(io::Error::from)?;
    }
    let broken = fault.map(|fault| Problem::Broken(Fault { file: None, line: None, ..fault }));
    let problem = machine
        .rewritten_seq
        .map(Problem::Rewritten)
        .or(broken)
        .or(is_forged.then_some(Problem::Forged));
    Ok(Verified { records: report.records, signed: signed.map_or(0, |it| it.size), problem })
}

fn open(home: &Home, machine: &Machine) -> io::Result<(Home, fs::File)> {
    let key = Path::new(&machine.key).file_name().unwrap_or_default().to_string_lossy();
    let copy = Home::at(&home.team().join("logs").join(format!("{}-{key}", machine.id)));
    let lock = files::lock(&copy.lock_file("copy"), LOCK_TIMEOUT)?;
    Ok((copy, lock))
}

async fn download(
    database: &Database,
    machine: &Machine,
    after: u64,
    mut file: &fs::File,
) -> Result<(), TeamError> {
    let sql = "SELECT seq, line FROM turnhouse.records WHERE machine = $1 AND seq > $2 ORDER BY seq LIMIT $3";
    let mut after = after.cast_signed();
    loop {
        let rows = database.patient().query(sql, &[&machine.id, &after, &PAGE_RECORDS]).await?;
        let mut page = Vec::new();
        for row in &rows {
            let line: &[u8];
            (after, line) = row
                .try_get(0)
                .and_then(|seq| Ok((seq, row.try_get(1)?)))
                .map_err(|it| database.error(&it))?;
            page.extend_from_slice(line);
            page.push(b'\n');
        }
        file.write_all(&page)?;
        if (rows.len() as i64) < PAGE_RECORDS {
            return Ok(());
        }
    }
}

fn ends_a_line(file: &fs::File) -> io::Result<bool> {
    let Some(end) = file.metadata()?.len().checked_sub(1) else { return Ok(true) };
    let mut last = [0];
    std::os::unix::fs::FileExt::read_exact_at(file, &mut last, end)?;
    Ok(last == *b"\n")
}

fn head_of(copy: &Home) -> io::Result<Option<Head>> {
    let log = Snapshot::take(copy)?;
    let seq = log.newest_seq()?;
    Ok(log.last(1)?.pop().map(|line| Head::of(seq, &line)))
}
