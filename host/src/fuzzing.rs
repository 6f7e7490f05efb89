//! For fuzzing: each parser, on bytes that come from no process.

use std::fs::File;

use crate::memory::Memory;
pub use crate::monitor::fuzzing::{cgroup, thread_files};
use crate::perf::Ring;
pub use crate::stack::fuzzing::{mappings, native_stack};
use crate::{Frame, Interpreter, Switch, Switches};

/// The stack of the GIL's holder, in a process whose memory is `memory` and has the landmarks at its start.
pub fn python_stack(memory: File) -> Option<Vec<Frame>> {
    let python = Interpreter::of(Memory(memory), 0)?;
    Some(python.frames(&python.calls(python.gil_holder()?)))
}

/// What a perf ring gives that has these records from `start` on, and whether none was lost.
pub fn switches(start: u32, records: &[u8]) -> (Vec<Switch>, bool) {
    let mut all = Vec::new();
    let is_whole = Switches(Ring::holding(start, records)).read(&mut all);
    (all, is_whole)
}
