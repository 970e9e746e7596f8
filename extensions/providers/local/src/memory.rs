//! Refuses a model that would get the sidecar, or something else, killed for want of memory.

use std::{fs, path::Path};

use crate::fault::Fault;

/// Checks that this process can grow to `needed` bytes. Where the system does not say, it can.
pub(crate) fn require(needed: u64) -> Result<(), Fault> {
    match free_or_ours().into_iter().chain(cgroup_limit()).min() {
        Some(available) if available < needed => Err(Fault::TooLarge { needed, available }),
        _ => Ok(()),
    }
}

/// What we hold counts too: it is this model, or one that gives way to it.
fn free_or_ours() -> Option<u64> {
    Some(bytes("/proc/meminfo", "MemAvailable:")? + bytes("/proc/self/status", "RssAnon:")?)
}

fn bytes(file: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let kibibytes = text.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<u64>().ok()? * 1024)
}

fn cgroup_limit() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let ours = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let limit = |group| {
        let file = Path::new("/sys/fs/cgroup").join(group).join("memory.max");
        fs::read_to_string(file).ok()?.trim().parse().ok()
    };
    Path::new(ours).ancestors().filter_map(limit).min()
}
