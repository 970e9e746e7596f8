//! The process between the daemon and a child.
//!
//! A warden starts one child as the daemon orders, reports on it over the lifeline, and lives
//! until the child's last descendant has ended. When the lifeline closes, it kills them all.

use std::{
    fs::{DirBuilder, File},
    io::{self, BufRead, BufReader},
    os::unix::{fs::DirBuilderExt, net::UnixStream, process::CommandExt},
    process::Command,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use rustix::{
    io::Errno,
    process::{self, Pid, Signal, WaitOptions},
};

use crate::{
    heartbeat::Heartbeat,
    lifeline::{Notice, Order, Start},
    linux::{self, Broker},
    program::{Program, Stdio},
    scratch::remove_scratch,
    terminal::Terminal,
    uplink::Uplink,
};

/// The subcommand that must lead to [`run`], with the descriptor as its one argument.
pub const COMMAND: &str = "warden";

struct Started {
    child: Pid,
    broker: Option<Broker>,
    /// The thread that passes on what its terminal shows, if it has one.
    screen: Option<JoinHandle<()>>,
}

/// The warden's `main`. Call it before any thread is started.
pub fn run(lifeline_fd: i32) -> io::Result<()> {
    let lifeline = UnixStream::from(linux::take_inherited(lifeline_fd)?);
    let mut orders = BufReader::new(lifeline.try_clone()?).lines();
    let uplink = Arc::new(Uplink::new(lifeline));
    let Some(first) = orders.next().transpose()? else { return Ok(()) };
    let Start::<Program> { mut program, landlock_abi, tries_namespaces } =
        serde_json::from_str(&first)?;
    if let Some(policy) = &mut program.sandbox
        && tries_namespaces
        && linux::mount_private_devices(policy).is_err()
    {
        uplink.notify(&Notice::NoNamespaces);
        return Ok(());
    }

    match start(&mut program, landlock_abi, &uplink) {
        Ok(Started { child, broker, screen }) => {
            uplink.notify(&Notice::Started { pid: child.as_raw_pid().cast_unsigned() });
            if let Some(broker) = broker {
                thread::spawn(move || broker.serve());
            }
            let (for_orders, for_limits) = (uplink.clone(), uplink.clone());
            thread::spawn(move || obey(orders, child, &for_orders));
            let limits = program.limits;
            thread::spawn(move || {
                for_limits.notify(&Notice::Exceeded(limits.watch()));
                kill_all(child);
            });
            let heartbeat = program.heartbeat.as_deref().and_then(Heartbeat::start);
            reap(child, &uplink);
            drop(heartbeat);
            screen.map(JoinHandle::join);
        }
        Err(error) => uplink.notify(&Notice::NotStarted { reason: error.to_string() }),
    }
    let removed = if program.keeps_scratch { Ok(()) } else { remove_scratch(&program.scratch) };
    uplink.hang_up();
    removed
}

/// Starts the child, and hands this process's stdio over to it.
fn start(program: &mut Program, landlock_abi: u8, uplink: &Arc<Uplink>) -> io::Result<Started> {
    linux::become_warden()?;
    DirBuilder::new().recursive(true).mode(0o700).create(&program.scratch)?;
    let mut command = Command::new(&program.path);
    command
        .args(&program.args)
        .current_dir(&program.cwd)
        .envs(program.env.iter().cloned())
        .env("TMPDIR", &program.scratch);
    if let Some(name) = &program.name {
        command.arg0(name);
    }
    if program.stdio == Stdio::OneOutput {
        command.stderr(io::stdout());
    }
    let terminal =
        (program.stdio == Stdio::Terminal).then(|| Terminal::attach(&mut command)).transpose()?;
    if let Some(policy) = &mut program.sandbox {
        policy.own.push(program.scratch.canonicalize()?);
        policy.own.extend(terminal.as_ref().map(|terminal| terminal.path.clone()));
    }

    let policy = program.sandbox.as_ref();
    let (child, listener) =
        linux::spawn_confined(command, policy, landlock_abi, terminal.is_some())?;
    let broker = listener
        .zip(policy)
        .map(|(listener, policy)| Broker::new(listener, policy, landlock_abi, uplink.clone()));
    let screen = terminal.map(Terminal::relay).transpose()?;

    // The pipes are the child's now. Our copies would keep the daemon from seeing them close.
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok(Started { child, broker, screen })
}

/// Collects each descendant that ends, and reports the child's own exit. Returns when none is left.
fn reap(child: Pid, uplink: &Uplink) {
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == child => {
                uplink.notify(&Notice::Exited { wait_status: status.as_raw() });
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return,
        }
    }
}

/// At the end of the daemon's orders, it kills every descendant.
fn obey(orders: impl Iterator<Item = io::Result<String>>, child: Pid, uplink: &Uplink) {
    let signal = |signal| _ = process::kill_process_group(child, signal);
    for order in orders.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
        match order {
            Order::Terminate => [Signal::TERM, Signal::CONT].into_iter().for_each(signal),
            Order::Pause => signal(Signal::STOP),
            Order::Resume => signal(Signal::CONT),
            Order::Connect { dial, to } => uplink.answer(dial, to),
        }
    }
    kill_all(child);
}

/// Each death hands us the next generation, until `reap` finds none and ends this process.
fn kill_all(child: Pid) {
    let _ = process::kill_process_group(child, Signal::KILL);
    loop {
        for pid in linux::own_children() {
            let _ = process::kill_process(pid, Signal::KILL);
        }
        thread::sleep(Duration::from_millis(2));
    }
}
