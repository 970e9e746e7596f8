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
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: both `sock_filter` types have the kernel's layout, the kernel only reads them, and
    // on success it returns a new descriptor.
    unsafe {
        let fd = checked(libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program))?;
        Ok(OwnedFd::from_raw_fd(fd as RawFd))
    }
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

/// Makes the waiting system call return 0, or fail with `errno`.
pub(super) fn answer_notification(listener: BorrowedFd<'_>, id: u64, errno: i32) {
    let answer = libc::seccomp_notif_resp { id, val: 0, error: -errno, flags: 0 };
    // SAFETY: the request reads one struct of this type. It fails only if the caller has died.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
}

fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
