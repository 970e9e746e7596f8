//! The process between the daemon and a child.
//!
//! A warden starts one child as the daemon orders, reports on it over the lifeline, and lives
//! until the child's last descendant has ended. When the lifeline closes, it kills them all.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::{fs::DirBuilderExt, net::UnixStream, process::CommandExt},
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
    linux::{self, Broker},
};

/// The subcommand that must lead to [`run`], with the descriptor as its one argument.
pub const COMMAND: &str = "warden";

/// The warden's `main`. Call it before any thread is started.
pub fn run(lifeline_fd: i32) -> io::Result<()> {
    let lifeline = Arc::new(UnixStream::from(linux::take_inherited(lifeline_fd)?));
    let mut orders = BufReader::new(lifeline.try_clone()?);
    let mut line = String::new();
    orders.read_line(&mut line)?;
    let mut order: Order = serde_json::from_str(&line)?;
    if let Some(policy) = &mut order.sandbox {
        policy.own.push(order.scratch.clone());
    }

    match start(&order) {
        Ok((child, broker)) => {
            notify(&lifeline, &Notice::Started { pid: child.as_raw_pid().cast_unsigned() });
            if let Some(broker) = broker {
                let lifeline = lifeline.clone();
                thread::spawn(move || {
                    broker.serve(|what| notify(&lifeline, &Notice::Denied { what }))
                });
            }
            thread::spawn(move || relay_signals(orders, child));
            reap(child, &lifeline);
        }
        Err(error) => notify(&lifeline, &Notice::NotStarted { reason: error.to_string() }),
    }
    fs::remove_dir_all(&order.scratch)
}

/// Starts the child, and hands this process's stdio over to it.
fn start(order: &Order) -> io::Result<(Pid, Option<Broker>)> {
    linux::become_warden()?;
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

    let started = linux::spawn_confined(&mut command, order.sandbox.as_ref(), order.landlock_abi)?;

    // The pipes are the child's now. Our copies would keep the daemon from seeing them close.
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok(started)
}

/// Collects each descendant that ends, and reports the child's own exit. Returns when none is left.
fn reap(child: Pid, lifeline: &UnixStream) {
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == child => {
                notify(lifeline, &Notice::Exited { wait_status: status.as_raw() });
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return,
        }
    }
}

/// Sends SIGTERM for each byte from the daemon. At the end of the stream, kills every descendant.
fn relay_signals(mut orders: impl Read, child: Pid) {
    while orders.read_exact(&mut [0]).is_ok() {
        let _ = process::kill_process_group(child, Signal::TERM);
    }
    let _ = process::kill_process_group(child, Signal::KILL);
    // Each death hands us the next generation, until `reap` finds none and ends this process.
    loop {
        for pid in linux::own_children() {
            let _ = process::kill_process(pid, Signal::KILL);
        }
        thread::sleep(Duration::from_millis(2));
    }
}

fn notify(mut lifeline: &UnixStream, notice: &Notice) {
    // If the daemon is gone, `relay_signals` is finding that out.
    let _ = lifeline::line(notice).and_then(|line| lifeline.write_all(&line));
}
