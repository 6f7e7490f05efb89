//! OpenTelemetry's kinds of span.

use kernspan_probe::writer::{Amendment, Annotation};

/// A span's part in a call between services. Backends draw their service graphs from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SpanKind {
    /// Work inside the program.
    #[default]
    Internal = 1,
    /// It serves a request whose sender waits for the answer.
    Server,
    /// It sends such a request.
    Client,
    /// It sends a message, and does not wait for that to be handled.
    Producer,
    /// It handles such a message.
    Consumer,
}

impl SpanKind {
    pub(crate) fn annotation(self) -> Annotation<'static> {
        Annotation::Amendment(Amendment::Kind(self as u8))
    }
}
