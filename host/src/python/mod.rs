//! Reads a CPython interpreter from outside.

/// The address for [`Interpreter::attach`]. Call it in a Python process, with the GIL held.
pub fn locate() -> Option<u64> {
    None
}

/// The interpreter of a traced process.
pub struct Interpreter;

impl Interpreter {
    /// `address` is what [`locate`] gave in that process, or in one that it was forked from.
    pub fn attach(_pid: u32, _address: u64) -> Option<Self> {
        None
    }

    /// Whether a thread that sleeps on this futex waits for the GIL.
    pub fn is_gil(&self, _futex_address: u64) -> bool {
        false
    }

    /// The kernel's id of the thread that holds the GIL.
    pub fn gil_holder(&self) -> Option<u32> {
        None
    }
}
