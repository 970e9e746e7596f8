//! The system calls that have no safe wrapper. All of Turnhouse's `unsafe` is here.

#![expect(unsafe_code, reason = "each block says why it is sound")]

use std::{
    io,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    process::{Child, Command},
};

use seccompiler::BpfProgramRef;

/// Other C libraries have no such setting, and give memory back unasked.
pub(crate) fn set_mmap_threshold(bytes: i32) {
    // SAFETY: it takes two integers, and locks the allocator itself.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, bytes);
        // Otherwise the heap would shrink and grow again for each block of more than 128 KiB.
        libc::mallopt(libc::M_TRIM_THRESHOLD, bytes);
    }
}

pub(crate) fn trim_heap() {
    // SAFETY: it touches only memory that is free, and locks the allocator itself.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Makes the child leader of a new session, with no descriptor but its stdio and `keep`.
pub(crate) fn start_apart(command: &mut Command, keep: Option<RawFd>) {
    // SAFETY: between fork and exec the closure makes only system calls. It neither allocates nor
    // takes a lock.
    unsafe {
        command.pre_exec(move || {
            rustix::process::setsid()?;
            // Kernels before 5.11 lack the flag, and Landlock too.
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
            if let Some(fd) = keep {
                checked(libc::fcntl(fd, libc::F_SETFD, 0).into())?;
            }
            Ok(())
        });
    }
}

/// Spawns a child that runs `prepare` before it becomes the program.
pub(super) fn spawn_prepared(
    command: &mut Command,
    prepare: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> io::Result<Child> {
    if std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("the warden must have one thread when it starts its child"));
    }
    // SAFETY: this process has one thread, so no lock is held at the fork and `prepare` may allocate.
    unsafe { command.pre_exec(prepare) }.spawn()
}

/// Takes the descriptor that `start_apart` kept. Call it once, before anything is opened.
pub(crate) fn take_inherited(fd: RawFd) -> io::Result<OwnedFd> {
    if fd < 3 {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // SAFETY: fcntl proves that the descriptor is open, and nothing else in this process knows it.
    unsafe {
        checked(libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC).into())?;
        Ok(OwnedFd::from_raw_fd(fd))
    }
}

/// The version of the kernel's Landlock. 0 if it has none, or has it switched off.
pub(super) fn landlock_abi() -> u8 {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no memory.
    let abi =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, ASK_VERSION) };
    abi.try_into().unwrap_or(0)
}

pub(super) fn has_seccomp() -> bool {
    // SAFETY: this request takes no arguments.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) >= 0 }
}

/// Installs a filter, and gives the descriptor on which its notifications arrive.
pub(super) fn install_listening_filter(filter: BpfProgramRef<'_>) -> io::Result<OwnedFd> {
    let len = filter.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: filter.as_ptr().cast_mut().cast() };
    let install = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: both `sock_filter` types have the kernel's layout, the kernel only reads them, and
        // on success it returns a new descriptor.
        unsafe {
            let fd = libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &raw const program,
            );
            checked(fd).map(|fd| OwnedFd::from_raw_fd(fd as RawFd))
        }
    };
    // From Linux 5.19, a signal no longer interrupts a call that the broker has begun.
    install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))
}

/// From Linux 6.6, the broker then begins a call at once, which leaves a signal little time to
/// interrupt it.
pub(super) fn wake_on_the_callers_cpu(listener: BorrowedFd<'_>) {
    const SYNC_WAKE_UP: u64 = 1;
    // SAFETY: the request takes its flags by value.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
}

/// Waits for a confined process to make a call that the listening filter catches.
pub(super) fn next_notification(listener: BorrowedFd<'_>) -> io::Result<libc::seccomp_notif> {
    // SAFETY: the struct is plain integers, the kernel wants it zeroed, and the request fills it.
    unsafe {
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        checked(
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call).into(),
        )?;
        Ok(call)
    }
}

/// Fails unless the call is still waiting.
pub(super) fn check_notification(listener: BorrowedFd<'_>, id: u64) -> io::Result<()> {
    // SAFETY: the request reads one integer of this type.
    let result = unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id)
    };
    checked(result.into()).map(drop)
}

/// Duplicates `file` into the process whose call is waiting, and gives its number there.
pub(super) fn add_descriptor(
    listener: BorrowedFd<'_>,
    id: u64,
    file: BorrowedFd<'_>,
    closes_on_exec: bool,
) -> io::Result<i64> {
    let newfd_flags = if closes_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 };
    let srcfd = file.as_raw_fd().cast_unsigned();
    let request = libc::seccomp_notif_addfd { id, flags: 0, srcfd, newfd: 0, newfd_flags };
    // SAFETY: the request reads one struct of this type.
    let number = unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request)
    };
    checked(number.into())
}

/// Makes the waiting system call return `result`, or fail with that errno if it is negative.
pub(super) fn answer_notification(listener: BorrowedFd<'_>, id: u64, result: i64) {
    send(
        listener,
        libc::seccomp_notif_resp { id, val: result.max(0), error: result.min(0) as i32, flags: 0 },
    );
}

/// Has the kernel make the waiting system call.
pub(super) fn continue_notification(listener: BorrowedFd<'_>, id: u64) {
    let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
    send(listener, libc::seccomp_notif_resp { id, val: 0, error: 0, flags });
}

fn send(listener: BorrowedFd<'_>, answer: libc::seccomp_notif_resp) {
    // SAFETY: the request reads one struct of this type. It fails only if the caller has died.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
}

pub(super) fn unshare(namespaces: libc::c_int) -> io::Result<()> {
    // SAFETY: it reads no memory, and callers do not ask for a table of descriptors of their own.
    checked(unsafe { libc::unshare(namespaces) }.into()).map(drop)
}

fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
