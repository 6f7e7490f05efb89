//! What the finding of stalls reads of the rest of the engine.

use kernspan_probe::Seed;
use kernspan_probe::control::Control;

use crate::assemble::opened::OpenedSpans;
use crate::assemble::thread::Threads;
use crate::timeline::Timeline;

pub(in crate::assemble) struct View<'a> {
    /// The records of all threads have arrived up to this time.
    pub watermark_ns: u64,
    /// Whether nothing is to wait any longer, as for a flush.
    pub is_final: bool,
    pub seed: &'a Seed,
    /// The serial of a recent record.
    pub serial: u64,
    pub threads: &'a Threads,
    pub opened: &'a OpenedSpans,
    pub timeline: &'a Timeline,
    pub control: &'a Control,
}
