//! The seccomp filters. They close what Landlock leaves open, which is more on an older kernel.

use std::{collections::BTreeMap, os::fd::OwnedFd};

use libc::{c_int, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, TargetArch, sock_filter,
};

use super::{since, sys};
use crate::sandbox::{Network, Policy};

// These have one number on every architecture, and libc does not name them on all.
pub(super) const FCHMODAT2: c_long = 452;
const SETXATTRAT: c_long = 463;
const REMOVEXATTRAT: c_long = 466;
const FILE_SETATTR: c_long = 469;

/// Lowering another process's limits would end it as surely as a signal, and the rest could starve it.
/// The first argument of each is a process or a thread.
pub(super) const ON_A_PROCESS: [c_long; 5] = [
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setscheduler,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setattr,
];
/// So is that of each of these.
pub(super) const SIGNALS: [c_long; 5] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];
/// Each with the first argument that makes its second one a process.
const PRIORITIES: [(c_long, c_int); 2] = [(libc::SYS_setpriority, 0), (libc::SYS_ioprio_set, 1)];

const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;
/// `FS_IOC_SETFLAGS` and `FS_IOC_FSSETXATTR`, which `chattr` uses on a file that is open only to be read.
const SET_FILE_FLAGS: [c_int; 2] = [0x4008_6602, 0x401c_5820];

/// The older calls that only some architectures have.
#[cfg(target_arch = "x86_64")]
mod legacy {
    pub(super) const CHMOD: &[i64] = &[libc::SYS_chmod];
    pub(super) const CHOWN: &[i64] = &[libc::SYS_chown, libc::SYS_lchown];
    pub(super) const OPEN: &[i64] = &[libc::SYS_open];
    pub(super) const UTIME: &[i64] = &[libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat];
}
#[cfg(not(target_arch = "x86_64"))]
mod legacy {
    pub(super) const CHMOD: &[i64] = &[];
    pub(super) const CHOWN: &[i64] = &[];
    pub(super) const OPEN: &[i64] = &[];
    pub(super) const UTIME: &[i64] = &[];
}

pub(super) fn architecture() -> Result<TargetArch, BackendError> {
    std::env::consts::ARCH.try_into()
}

/// Installs the filters in this process, each with the error that its calls fail with. Returns the
/// descriptor on which the brokered calls arrive, if there can be one.
pub(super) fn restrict(policy: &Policy, abi: u8) -> Result<Option<OwnedFd>, seccompiler::Error> {
    seccompiler::apply_filter(&absent(policy, abi).compile(libc::ENOSYS)?)?;
    seccompiler::apply_filter(&attributes().compile(libc::EOPNOTSUPP)?)?;
    seccompiler::apply_filter(&ownership().compile(0)?)?;
    seccompiler::apply_filter(&forbidden(&policy.network, abi).compile(libc::EPERM)?)?;

    let refusing = brokered(policy, abi).compile(libc::EPERM)?;
    let refusal = u32::from(SeccompAction::Errno(libc::EPERM.cast_unsigned()));
    let mut asking = refusing.clone();
    for instruction in asking.iter_mut().filter(|instruction| instruction.k == refusal) {
        instruction.k = libc::SECCOMP_RET_USER_NOTIF;
    }
    match sys::install_listening_filter(&asking) {
        Ok(listener) => Ok(Some(listener)),
        // A process can have one listener, and a container's manager may have taken it.
        Err(_) => seccompiler::apply_filter(&refusing).map(|()| None),
    }
}

/// Calls that would get around a filter. Programs fall back when told that the kernel lacks them.
fn absent(policy: &Policy, abi: u8) -> Filter {
    let mut filter = Filter::default();
    filter.always(&[libc::SYS_io_uring_setup, FILE_SETATTR]);
    if policy.guards_times {
        filter.always(legacy::UTIME);
    }
    if abi < since::TRUNCATE {
        filter.always(&[libc::SYS_openat2]);
    }
    filter
}

/// Calls that change extended attributes. An access control list is one, and is as good as `chmod`.
fn attributes() -> Filter {
    let mut filter = Filter::default();
    filter.always(&[libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr, SETXATTRAT]);
    filter.always(&[
        libc::SYS_removexattr,
        libc::SYS_lremovexattr,
        libc::SYS_fremovexattr,
        REMOVEXATTRAT,
    ]);
    for request in SET_FILE_FLAGS {
        filter.when(libc::SYS_ioctl, &[is(1, request)]);
    }
    filter
}

/// Calls that change a file's owner. They do nothing and report success, since `tar` and `cp -a`
/// would otherwise fail when run as root.
fn ownership() -> Filter {
    let mut filter = Filter::default();
    filter.always(&[libc::SYS_fchown, libc::SYS_fchownat]);
    filter.always(legacy::CHOWN);
    filter
}

/// Calls that the warden answers in place of the kernel: see `broker`.
fn brokered(policy: &Policy, abi: u8) -> Filter {
    let mut filter = Filter::default();
    filter.always(&[libc::SYS_fchmod, libc::SYS_fchmodat, FCHMODAT2]);
    filter.always(legacy::CHMOD);
    if policy.guards_times {
        filter.always(&[libc::SYS_utimensat]);
    }
    match policy.network {
        // These are refused either way. Going through the warden puts that in the logs.
        Network::None => {
            for family in [libc::AF_INET, libc::AF_INET6] {
                filter.when(libc::SYS_socket, &[is(0, family)]);
            }
        }
        Network::Brokered(_) => {
            filter.always(&[libc::SYS_connect, libc::SYS_bind, libc::SYS_listen])
        }
        Network::Ports(_) | Network::Any => {}
    }
    if policy.terminals {
        filter.when(libc::SYS_ioctl, &[is(1, libc::TIOCGPTPEER as c_int)]);
    }
    for call in ON_A_PROCESS {
        filter.when(call, &[is_not(0, 0)]);
    }
    for (call, _) in PRIORITIES {
        filter.when(call, &[is_not(1, 0)]);
    }
    if abi < since::SIGNALS {
        let own_pid = std::process::id().cast_signed();
        for call in SIGNALS {
            filter.when(call, &[is_not(0, own_pid)]);
        }
    }
    filter
}

/// Calls that reach other processes or the network in ways that this Landlock cannot judge.
fn forbidden(network: &Network, abi: u8) -> Filter {
    let mut filter = Filter::default();
    // What the user's processes share, outside any file system.
    filter.always(&[libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key]);
    filter.always(&[
        libc::SYS_shmget,
        libc::SYS_shmat,
        libc::SYS_shmctl,
        libc::SYS_mq_open,
        libc::SYS_mq_unlink,
    ]);
    filter.always(&[libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_semctl]);
    filter.always(&[libc::SYS_msgget, libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl]);
    filter.always(&[libc::SYS_bpf, libc::SYS_perf_event_open]);
    for (call, one_process) in PRIORITIES {
        filter.when(call, &[is_not(0, one_process)]);
    }
    forbid_sockets(&mut filter, network, abi);
    if abi < since::SIGNALS {
        forbid_signals(&mut filter);
    }
    if abi < since::TRUNCATE {
        filter.always(&[libc::SYS_truncate]);
        // Opening with O_TRUNC empties a file even if it is not opened for writing.
        for mode in [libc::O_RDONLY, libc::O_ACCMODE] {
            let truncates =
                |flags| [masked(flags, libc::O_ACCMODE | libc::O_TRUNC, mode | libc::O_TRUNC)];
            filter.when(libc::SYS_openat, &truncates(2));
            for open in legacy::OPEN {
                filter.when(*open, &truncates(1));
            }
        }
    }
    filter
}

fn forbid_sockets(filter: &mut Filter, network: &Network, abi: u8) {
    const TYPE: c_int = 0xf;
    let mut families = vec![libc::AF_INET, libc::AF_INET6];
    let is_brokered = matches!(network, Network::Brokered(_));
    if abi >= since::UNIX_SOCKETS || is_brokered && abi >= since::TCP {
        families.push(libc::AF_UNIX);
    }
    if abi < since::UNIX_SOCKETS {
        // These can send to any address, with no `connect`.
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            filter.when(libc::SYS_socket, &[is(0, libc::AF_UNIX), masked(1, TYPE, kind)]);
            filter.when(libc::SYS_socketpair, &[masked(1, TYPE, kind)]);
        }
    }
    if *network != Network::None {
        families.push(libc::AF_NETLINK);
        filter.when(libc::SYS_socket, &[is(0, libc::AF_NETLINK), is_not(2, libc::NETLINK_ROUTE)]);
    }
    filter.when(
        libc::SYS_socket,
        &families.into_iter().map(|family| is_not(0, family)).collect::<Vec<_>>(),
    );
    filter.when(libc::SYS_socketpair, &[is_not(0, libc::AF_UNIX)]);

    if let Network::Ports(_) | Network::Brokered(_) = network {
        // Landlock and the broker judge `connect` and `bind` on plain TCP. These would get by without either.
        for family in [libc::AF_INET, libc::AF_INET6] {
            let other_protocol =
                [0, libc::IPPROTO_TCP, libc::IPPROTO_UDP].map(|protocol| is_not(2, protocol));
            filter.when(libc::SYS_socket, &[&[is(0, family)], &other_protocol[..]].concat());
            let udp = (is_brokered && abi < since::UDP).then_some(libc::SOCK_DGRAM);
            for kind in [libc::SOCK_SEQPACKET, libc::SOCK_DCCP].into_iter().chain(udp) {
                filter.when(libc::SYS_socket, &[is(0, family), masked(1, TYPE, kind)]);
            }
        }
        for (send, flags) in
            [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)]
        {
            filter.when(send, &[masked(flags, libc::MSG_FASTOPEN, libc::MSG_FASTOPEN)]);
        }
    }
    if let Network::Ports(_) = network {
        filter.always(&[libc::SYS_listen]);
    }
}

/// The ways to send a signal that the broker cannot judge by a process's id.
fn forbid_signals(filter: &mut Filter) {
    filter.always(&[libc::SYS_pidfd_send_signal]);
    // The owner of a descriptor is sent a signal when it is ready.
    for (call, request) in [
        (libc::SYS_fcntl, libc::F_SETOWN),
        (libc::SYS_fcntl, F_SETOWN_EX),
        (libc::SYS_ioctl, FIOSETOWN),
        (libc::SYS_ioctl, SIOCSPGRP),
    ] {
        filter.when(call, &[is(1, request)]);
    }
}

/// A comparison of one of a call's arguments: its position, the operator and the value.
type Condition = (u8, SeccompCmpOp, c_int);

fn is(argument: u8, value: c_int) -> Condition {
    (argument, SeccompCmpOp::Eq, value)
}

fn is_not(argument: u8, value: c_int) -> Condition {
    (argument, SeccompCmpOp::Ne, value)
}

fn masked(argument: u8, mask: c_int, value: c_int) -> Condition {
    (argument, SeccompCmpOp::MaskedEq(mask.cast_unsigned().into()), value)
}

/// The system calls that a filter catches. Each has a list of cases, and is caught when all the
/// conditions of one case hold. A call with no cases is always caught.
#[derive(Default)]
struct Filter(BTreeMap<c_long, Vec<Vec<Condition>>>);

impl Filter {
    fn always(&mut self, calls: &[c_long]) {
        self.0.extend(calls.iter().map(|call| (*call, Vec::new())));
    }

    fn when(&mut self, call: c_long, all_of: &[Condition]) {
        self.0.entry(call).or_default().push(all_of.to_vec());
    }

    fn compile(self, errno: c_int) -> Result<BpfProgram, BackendError> {
        let condition = |(argument, operator, value): Condition| {
            SeccompCondition::new(
                argument,
                SeccompCmpArgLen::Dword,
                operator,
                value.cast_unsigned().into(),
            )
        };
        let rule = |conditions: Vec<Condition>| {
            SeccompRule::new(conditions.into_iter().map(condition).collect::<Result<_, _>>()?)
        };
        let mut rules = BTreeMap::new();
        for (call, cases) in self.0 {
            rules.insert(call, cases.into_iter().map(rule).collect::<Result<_, _>>()?);
        }
        let refuse = SeccompAction::Errno(errno.cast_unsigned());
        let filter: BpfProgram =
            SeccompFilter::new(rules, SeccompAction::Allow, refuse, architecture()?)?.try_into()?;
        Ok(without_x32().into_iter().chain(filter).collect())
    }
}

/// The x32 ABI has the same calls under other numbers, and seccompiler lets them through.
fn without_x32() -> [sock_filter; 3] {
    const X32_BIT: u32 = 0x4000_0000;
    let instruction = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32_BIT),
        instruction(
            libc::BPF_RET | libc::BPF_K,
            0,
            SeccompAction::Errno(libc::ENOSYS.cast_unsigned()).into(),
        ),
    ]
}
