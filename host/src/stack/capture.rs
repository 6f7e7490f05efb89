//! Copies what a thread's stack is made from, in the least intrusive way that its state allows.

use std::fs;
use std::sync::Arc;

use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::reader::{SNAPSHOT_SIGNAL, Snapshot, Snapshots};

use super::maps::Maps;
use super::sample;
use crate::frame::Frame;
use crate::memory::Memory;
use crate::python::Interpreter;

const STACK_WORDS: usize = 8192;
const MAPS_LIFE_NS: u64 = 5_000_000_000;

/// A thread's stack at one moment, not yet symbolized.
pub struct Capture {
    /// That moment, on `CLOCK_MONOTONIC_RAW`.
    pub ns: u64,
    pub(super) pid: u32,
    pub(super) maps: Arc<Maps>,
    pub(super) native: Option<Snapshot>,
    pub(super) python: Vec<Frame>,
    /// An address in the interpreter's binary.
    pub(super) interpreter: u64,
}

/// Captures the stacks of one process.
pub struct StackReader {
    pid: u32,
    memory: Option<Memory>,
    snapshots: Option<Snapshots>,
    maps: Arc<Maps>,
    /// When `maps` was read, and how much code of libraries there was then.
    maps_read: Option<(u64, String)>,
}

impl StackReader {
    /// Reads nothing yet.
    pub fn new(pid: u32) -> Self {
        let snapshots = (pid == std::process::id()).then(Snapshots::of_this_process).flatten();
        Self { pid, memory: None, snapshots, maps: Arc::default(), maps_read: None }
    }

    /// Lets it sample the running threads of another process where perf is refused.
    pub fn set_snapshots(&mut self, snapshots: Snapshots) {
        self.snapshots = Some(snapshots);
    }

    /// Captures the stack of a thread. For one that is not asleep, it may wait about 10 ms.
    pub fn capture(&mut self, tid: u32, python: Option<&Interpreter>) -> Option<Capture> {
        let status = self.task_file(tid, "status")?;
        self.refresh_maps(field(&status, "VmLib:").unwrap_or_default());
        let calls = || python.map(|python| python.calls(tid)).unwrap_or_default();
        let before = calls();
        let native = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"))
            .then(|| self.native(tid, &status))
            .flatten();
        let after = calls();
        let python_frames = python.map(|python| python.frames(&after)).unwrap_or_default();
        // Native frames belong under a Python line only if the thread was there all along.
        let native = native.filter(|_| after == before && python_frames.len() == after.len());
        (native.is_some() || !python_frames.is_empty()).then(|| Capture {
            ns: native.as_ref().map_or_else(monotonic_ns, |native| native.ns),
            pid: self.pid,
            maps: self.maps.clone(),
            native,
            python: python_frames,
            interpreter: python.map_or(0, Interpreter::address),
        })
    }

    fn native(&mut self, tid: u32, status: &str) -> Option<Snapshot> {
        self.asleep(tid).or_else(|| self.running(tid, status)).or_else(|| self.asleep(tid))
    }

    fn asleep(&mut self, tid: u32) -> Option<Snapshot> {
        let turns = self.task_file(tid, "schedstat");
        let call = self.task_file(tid, "syscall")?;
        let ns = monotonic_ns();
        let mut numbers = call.split_whitespace().rev();
        let mut next = || u64::from_str_radix(numbers.next()?.strip_prefix("0x")?, 16).ok();
        let (pc, sp) = (next().filter(|pc| *pc != 0)?, next()?);
        self.memory = self.memory.take().or_else(|| Memory::open(self.pid));
        let stack = self.memory.as_ref()?.words(sp, STACK_WORDS);
        // If it has run meanwhile, the copy may be torn.
        (self.task_file(tid, "syscall")? == call && self.task_file(tid, "schedstat") == turns)
            .then_some(Snapshot { ns, pc, sp, bp: None, lr: None, stack })
    }

    fn running(&self, tid: u32, status: &str) -> Option<Snapshot> {
        sample::take(tid).unwrap_or_else(|sample::Refused| {
            // A blocked signal would stay pending, and interrupt a call that unblocks it.
            let blocked = u64::from_str_radix(field(status, "SigBlk:")?, 16).ok()?;
            let is_safe = blocked >> (SNAPSHOT_SIGNAL - 1) & 1 == 0 && !self.maps.notices_timers;
            self.snapshots.as_ref().filter(|_| is_safe && self.maps_read.is_some())?.take(tid)
        })
    }

    /// A large process's maps take a millisecond to read, so they are kept until it loads a library.
    fn refresh_maps(&mut self, libraries: &str) {
        let now = monotonic_ns();
        let is_fresh = |(ns, then): &(u64, String)| now - ns < MAPS_LIFE_NS && then == libraries;
        if !self.maps_read.as_ref().is_some_and(is_fresh)
            && let Some(maps) = Maps::read(self.pid)
        {
            (self.maps, self.maps_read) = (Arc::new(maps), Some((now, libraries.to_owned())));
        }
    }

    fn task_file(&self, tid: u32, name: &str) -> Option<String> {
        let bytes = fs::read(format!("/proc/{}/task/{tid}/{name}", self.pid)).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}
