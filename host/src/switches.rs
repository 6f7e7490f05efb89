//! When a thread got and lost its core, and why.

use crate::perf::{Attributes, DUMMY, Ring, SAMPLE_TIME};

const SAMPLE_ID_ALL: u64 = 1 << 18;
const CONTEXT_SWITCH: u64 = 1 << 26;
const LOST: u32 = 2;
const SWITCH: u32 = 14;
const OUT: u16 = 1 << 13;
const PREEMPTED: u16 = 1 << 14;
/// A record of a loss and that of a switch, which the kernel writes together or not at all.
const LARGEST_WRITE: usize = 48;

/// What a thread is doing, as the scheduler sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It is on a core.
    Running,
    /// It could run, but lost its core.
    Preempted,
    /// It gave up its core. This lasts until it runs again, so includes the wait after a wake-up.
    Asleep,
}

/// A change of [`State`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch {
    /// When, on `CLOCK_MONOTONIC_RAW`.
    pub ns: u64,
    /// The new state.
    pub to: State,
}

/// The context switches of one thread. It holds about 1,000 of them, and no descriptor.
pub struct Switches(pub(crate) Ring);

impl Switches {
    /// Starts recording. `None` if perf is refused, or the thread has ended.
    pub fn open(tid: u32) -> Option<Self> {
        let attributes = Attributes {
            config: DUMMY,
            sample_type: SAMPLE_TIME,
            flags: SAMPLE_ID_ALL | CONTEXT_SWITCH,
            ..Attributes::default()
        };
        Ring::open(attributes, tid, 16 << 10).map(|(ring, _)| Self(ring))
    }

    /// Appends the new switches. Returns false if any were lost.
    pub fn read(&mut self, out: &mut Vec<Switch>) -> bool {
        let mut is_whole = true;
        let room = self.0.drain(|kind, flags, body| match (kind, body) {
            (SWITCH, &[ns]) => {
                let to = match (flags & OUT, flags & PREEMPTED) {
                    (0, _) => State::Running,
                    (_, 0) => State::Asleep,
                    _ => State::Preempted,
                };
                out.push(Switch { ns, to });
            }
            (LOST, _) => is_whole = false,
            _ => {}
        });
        // The kernel reports a loss only once it has room again.
        is_whole && room > LARGEST_WRITE
    }
}
