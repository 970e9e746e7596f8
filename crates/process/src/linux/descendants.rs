//! This process's descendants, and what they use.

use std::{collections::HashMap, fs};

use super::procfs::{parent_of, processes};

/// It remembers whose each process is, so that a count reads only those that are new.
#[derive(Default)]
pub(crate) struct Descendants {
    is_ours: HashMap<i32, bool>,
}

impl Descendants {
    pub(crate) fn count(&mut self) -> u64 {
        let known = std::mem::take(&mut self.is_ours);
        let judged = |pid| (pid, known.get(&pid).copied().unwrap_or_else(|| is_descendant(pid)));
        self.is_ours = processes().map(judged).collect();
        self.is_ours.values().filter(|is_ours| **is_ours).count() as u64
    }

    /// The memory that no file backs, of those that were counted last.
    pub(crate) fn resident_bytes(&self) -> u64 {
        self.sum(resident)
    }

    /// As `resident_bytes`, with each page divided among the processes that share it.
    pub(crate) fn proportional_bytes(&self) -> u64 {
        // A process can hide this file, but not the other.
        let fields = ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"];
        self.sum(|pid| bytes_in(pid, "smaps_rollup", fields).or_else(|| resident(pid)))
    }

    fn sum(&self, bytes: impl Fn(i32) -> Option<u64>) -> u64 {
        self.is_ours
            .iter()
            .filter(|(_, is_ours)| **is_ours)
            .filter_map(|(pid, _)| bytes(*pid))
            .sum()
    }
}

/// Whether the process or thread is beneath this one, which adopts those that are orphaned.
pub(super) fn is_descendant(pid: i32) -> bool {
    let own_pid = std::process::id().cast_signed();
    std::iter::successors(parent_of(pid), |pid| parent_of(*pid)).any(|pid| pid == own_pid)
}

pub(crate) fn machine_memory() -> u64 {
    bytes_in_file("/proc/meminfo", &["MemTotal:"]).unwrap_or(u64::MAX)
}

fn resident(pid: i32) -> Option<u64> {
    bytes_in(pid, "status", ["RssAnon:", "RssShmem:", "VmSwap:"])
}

fn bytes_in(pid: i32, file: &str, fields: [&str; 3]) -> Option<u64> {
    bytes_in_file(&format!("/proc/{pid}/{file}"), &fields)
}

/// The sum of some fields, in a file of lines such as `RssAnon: 12 kB`.
fn bytes_in_file(path: &str, fields: &[&str]) -> Option<u64> {
    let content = fs::read(path).ok()?;
    let kibibytes = |line: &str| {
        let mut words = line.split_whitespace();
        words.next().filter(|name| fields.contains(name))?;
        words.next()?.parse::<u64>().ok()
    };
    Some(String::from_utf8_lossy(&content).lines().filter_map(kibibytes).sum::<u64>() * 1024)
}
