//! Stacks of other threads.

use crate::python::Interpreter;

/// One call in a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The function's qualified name.
    pub function: String,
    /// Its source file, else its library's file name. May be empty.
    pub file: String,
    /// Zero if unknown.
    pub line: u32,
}

/// A thread's stack at one moment, not yet symbolized.
pub struct Capture {
    /// That moment, on `CLOCK_MONOTONIC_RAW`.
    pub ns: u64,
}

/// Captures the stacks of one process.
pub struct StackReader;

impl StackReader {
    /// Reads nothing yet.
    pub fn new(_pid: u32) -> Self {
        Self
    }

    /// Captures the stack of a thread.
    pub fn capture(&mut self, _tid: u32, _python: Option<&Interpreter>) -> Option<Capture> {
        None
    }
}

/// Turns captures into frames.
#[derive(Default)]
pub struct Symbolizer {}

impl Symbolizer {
    /// Innermost first.
    pub fn frames(&mut self, _capture: Capture) -> Vec<Frame> {
        Vec::new()
    }
}
