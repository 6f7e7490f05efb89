//! What the kernel says of one thread at one moment.

use crate::switches::Switch;

/// A thread's counters, which only grow, and its state.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// When it was taken.
    pub ns: u64,
    /// Its time on a core. For a thread that is running, this lags by up to a tick.
    pub cpu_ns: u64,
    /// Its time runnable with no core. A wait is added only when it is over.
    pub wait_ns: u64,
    /// How often it has got a core.
    pub wakes: u64,
    /// Its page faults.
    pub faults: u64,
    /// The resident pages of its process.
    pub resident_pages: u64,
    /// The clock ticks that found it in user mode, and in the kernel.
    pub ticks: [u64; 2],
    /// Whether it has a core or wants one.
    pub is_runnable: bool,
    /// What it sleeps on, if that was asked and could be read.
    pub sleep: Option<Sleep>,
    /// Its context switches since the last sample. There are none where those are not recorded.
    pub switches: Vec<Switch>,
}

/// What a thread sleeps on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// Python's lock, with the thread that holds it.
    Gil(Option<u32>),
    /// A page that is being read in.
    PageFault,
    /// A system call: the kind of thing that it waits for, and the file if that is one.
    Call(&'static str, String),
}
