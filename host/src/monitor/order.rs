//! What the engine asks the monitor to look at, and what it gets back.

use kernspan_model::intervals::Interval;
use kernspan_probe::reader::Snapshots;

use crate::sample::Sample;

/// The threads of one process to sample now.
#[derive(Default)]
pub struct Order {
    /// Tells the process from an earlier one with the same id.
    pub key: u64,
    /// Its id.
    pub pid: u32,
    /// What [`locate`](crate::python::locate) gave in it.
    pub interpreter: Option<u64>,
    /// The way to the stacks of its running threads, where perf is refused.
    pub snapshots: Option<Snapshots>,
    /// Its threads that have spans.
    pub threads: Vec<Watch>,
}

/// One thread to sample.
#[derive(Clone, Copy, Debug)]
pub struct Watch {
    /// Its id.
    pub thread: u32,
    /// Whether a span is current on it.
    pub is_in_span: bool,
    /// Whether it matters what the thread sleeps on.
    pub wants_sleep: bool,
    /// Whether a span of its is overdue, or just was. Other threads are left out when time is short.
    pub is_urgent: bool,
    /// Whether its stack is wanted.
    pub wants_stack: bool,
}

/// What a stack shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The thread, on a core.
    Running,
    /// The thread, asleep.
    Asleep,
    /// The holder of the GIL, for which the thread waits.
    Holder,
}

/// Something that the monitor saw of a process. Each but the first names a thread.
#[derive(Debug)]
pub enum Observation {
    /// Its cgroup was throttled for so long in this time, and has a quota of so many cores now.
    Throttled(Interval, u64, Option<f64>),
    /// The thread's counters and state.
    Sample(u32, Sample),
    /// At this time it waited for a core on which these threads of traced processes were runnable, by
    /// their ids and names. So many were runnable in all.
    Neighbours(u32, u64, Vec<(u32, String)>, usize),
    /// Its stack has been taken, and a [`Stack`](Self::Stack) will follow.
    Captured(u32),
    /// A stack of this time, with a line for each frame.
    Stack(u32, u64, Subject, String),
}
