//! What a language's or a device's runtime tells the engine, which the kernel cannot.

use crate::Name;

/// What a [`Note`] tells. The first three have just ended, and took `number` nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// The garbage collector ran on this thread.
    Collection,
    /// This thread compiled code.
    Compilation,
    /// One step of an event loop ran on this thread.
    LoopStep,
    /// The thread whose id is `number` is named `reason`.
    ThreadName,
    /// The process runs Python, and `number` is the address that describes its interpreter.
    Interpreter,
    /// The thread's innermost marker is being timed on a stream.
    TimedMarker,
    /// The thread's innermost span calls a collective, which its fields describe.
    Collective,
    /// Markers see only version `reason` of the `opentelemetry` crate. A `number` of 1 says that the
    /// program is known to trace with another.
    OpenTelemetry,
}

impl Topic {
    /// Every topic, indexed by its number in a record.
    pub const ALL: [Self; 8] = [
        Self::Collection,
        Self::Compilation,
        Self::LoopStep,
        Self::ThreadName,
        Self::Interpreter,
        Self::TimedMarker,
        Self::Collective,
        Self::OpenTelemetry,
    ];
}

/// One rare event of a runtime.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Note<'a> {
    /// What it tells.
    pub topic: Topic,
    /// As its topic says.
    pub number: u64,
    /// A few words, such as a function's name.
    pub reason: Name<'a>,
    /// What else is known.
    pub detail: Name<'a>,
}
