//! The process between the daemon and a child.
//!
//! A process group misses whatever calls `setsid`, and the parent-death signal reaches only direct
//! children. A subreaper becomes the parent of every orphan, so it can find them all.

mod broker;

use std::{
    fs::{self, DirBuilder, File},
    io::{self, BufRead, BufReader, Read, Write},
    os::{
        fd::OwnedFd,
        unix::{fs::DirBuilderExt, net::UnixStream, process::CommandExt},
    },
    process::Command,
    sync::Arc,
    thread,
    time::Duration,
};

use rustix::{
    io::Errno,
    process::{self, Pid, Signal, WaitOptions},
};

use crate::{
    lifeline::{self, Notice, Order},
    sandbox::Confinement,
    sys,
};

/// The subcommand that must lead to [`run`], with the descriptor as its one argument.
pub const COMMAND: &str = "warden";

pub fn run(lifeline_fd: i32) -> io::Result<()> {
    let lifeline = Arc::new(UnixStream::from(sys::inherited(lifeline_fd)?));
    let mut orders = BufReader::new(lifeline.try_clone()?);
    let mut line = String::new();
    orders.read_line(&mut line)?;
    let mut order: Order = serde_json::from_str(&line)?;
    if let Some((policy, _)) = &mut order.sandbox {
        policy.own.push(order.scratch.clone());
    }

    match start(&order) {
        Ok((child, listener)) => {
            tell(&lifeline, &Notice::Started { pid: child.as_raw_pid().cast_unsigned() });
            if let (Some(listener), Some((policy, _))) = (listener, order.sandbox) {
                let lifeline = lifeline.clone();
                thread::spawn(move || {
                    broker::serve(&listener, &policy, |what| {
                        tell(&lifeline, &Notice::Denied { what })
                    })
                });
            }
            thread::spawn(move || obey(orders, child));
            reap(child, &lifeline);
        }
        Err(error) => tell(&lifeline, &Notice::NotStarted { reason: error.to_string() }),
    }
    fs::remove_dir_all(&order.scratch)
}

/// Gives the child, and where its sandbox's questions arrive.
fn start(order: &Order) -> io::Result<(Pid, Option<OwnedFd>)> {
    let _ = rustix::thread::set_name(c"turnhouse-ward");
    process::set_child_subreaper(Some(process::getpid()))?;
    DirBuilder::new().recursive(true).mode(0o700).create(&order.scratch)?;
    let mut command = Command::new(&order.path);
    command
        .args(&order.args)
        .current_dir(&order.cwd)
        .envs(order.env.iter().cloned())
        .env("TMPDIR", &order.scratch)
        .process_group(0);
    if order.one_output {
        command.stderr(io::stdout());
    }
    if let Some(name) = &order.name {
        command.arg0(name);
    }

    let (ours, theirs) = UnixStream::pair()?;
    let mut confinement = order
        .sandbox
        .as_ref()
        .map(|(policy, abi)| Confinement::prepare(policy, *abi))
        .transpose()?;
    let child = sys::spawn_prepared(&mut command, move || {
        let listener = confinement.take().map(Confinement::enter).transpose()?.flatten();
        listener.map_or(Ok(()), |listener| broker::send_listener(&theirs, &listener))?;
        Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
    })?;

    // The pipes are the child's now. Our copies would keep the daemon from seeing them close.
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok((Pid::from_child(&child), broker::receive_listener(&ours)))
}

/// Returns when there is no descendant left.
fn reap(child: Pid, lifeline: &UnixStream) {
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == child => {
                tell(lifeline, &Notice::Exited { wait_status: status.as_raw() });
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return,
        }
    }
}

fn obey(mut orders: impl Read, child: Pid) {
    while orders.read_exact(&mut [0]).is_ok() {
        let _ = process::kill_process_group(child, Signal::TERM);
    }
    let _ = process::kill_process_group(child, Signal::KILL);
    // Each death hands us the next generation, until `reap` finds none and ends this process.
    loop {
        for pid in children() {
            let _ = process::kill_process(pid, Signal::KILL);
        }
        thread::sleep(Duration::from_millis(2));
    }
}

fn children() -> impl Iterator<Item = Pid> {
    let us = std::process::id().to_string();
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The name before this may hold any bytes, brackets too.
        let after_name = stat.rsplit(|byte| *byte == b')').next()?;
        let parent = str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?;
        (parent == us).then_some(pid)
    })
}

fn tell(mut lifeline: &UnixStream, notice: &Notice) {
    // If the daemon is gone, `obey` is finding that out.
    let _ = lifeline::line(notice).and_then(|line| lifeline.write_all(&line));
}
