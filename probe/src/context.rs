//! A span's identity, and its W3C `traceparent` form.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use crate::record::Words;

/// What a child needs to know of its parent.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct SpanContext {
    /// The high and the low half of the trace id.
    pub trace: [u64; 2],
    /// The span id. Zero stands for no span.
    pub span: u64,
    /// Whether the trace is to be exported.
    pub sampled: bool,
    /// The other W3C trace flags, in their places. This and what follows is no part of its identity.
    pub other_flags: u8,
    /// Whether it came from another process.
    pub remote: bool,
    /// Whether it lies inside a request of ours though another process or SDK made it, so that its
    /// children are parts of that request and not requests of their own.
    pub continues_request: bool,
    /// Stands for its W3C `tracestate` within the traced process, or zero for none.
    pub state_id: u32,
}

// Each marker copies one, and the engine remembers many.
const _: () = assert!(size_of::<SpanContext>() == 32);

impl PartialEq for SpanContext {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.span == other.span && self.trace == other.trace && self.sampled == other.sampled
    }
}

impl Hash for SpanContext {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.span.hash(state);
    }
}

impl SpanContext {
    /// No span.
    pub const NONE: Self = Self::new(0, 0, false);

    /// Builds a context from whole ids.
    #[inline]
    pub const fn new(trace_id: u128, span: u64, sampled: bool) -> Self {
        let trace = [(trace_id >> 64) as u64, trace_id as u64];
        let (remote, continues_request) = (false, false);
        Self { trace, span, sampled, other_flags: 0, remote, continues_request, state_id: 0 }
    }

    /// All its W3C trace flags.
    #[inline(always)]
    pub fn flags(&self) -> u8 {
        self.other_flags | u8::from(self.sampled)
    }

    /// The same span with these W3C trace flags.
    #[inline(always)]
    pub fn with_flags(self, flags: u8) -> Self {
        Self { sampled: flags & 1 != 0, other_flags: flags & !1, ..self }
    }

    /// The form that it has in shared memory.
    #[inline(always)]
    pub(crate) fn pack(&self) -> [Words; 2] {
        let flags = u64::from(self.flags())
            | u64::from(self.remote) << 8
            | u64::from(self.continues_request) << 16;
        [self.trace, [self.span, flags | u64::from(self.state_id) << 32]]
    }

    /// [`NONE`](Self::NONE) if an id is zero.
    #[inline(always)]
    pub(crate) fn unpack([trace, [span, rest]]: [Words; 2]) -> Self {
        let (remote, state_id) = (rest & 1 << 8 != 0, (rest >> 32) as u32);
        let continues_request = rest & 1 << 16 != 0;
        let context = Self { trace, span, remote, continues_request, state_id, ..Self::NONE };
        context.with_flags(rest as u8).valid().unwrap_or(Self::NONE)
    }

    /// The trace id in one piece.
    #[inline]
    pub fn trace_id(&self) -> u128 {
        u128::from(self.trace[0]) << 64 | u128::from(self.trace[1])
    }

    /// `None` if either id is zero, which OTLP forbids.
    #[inline]
    pub fn valid(self) -> Option<Self> {
        (self.span != 0 && self.trace != [0, 0]).then_some(self)
    }
}

impl fmt::Display for SpanContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace_id(), self.span, self.flags())
    }
}

/// Why a text is not a W3C `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InvalidTraceparent(&'static str);

impl fmt::Display for InvalidTraceparent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "not a W3C traceparent: {}", self.0)
    }
}

impl std::error::Error for InvalidTraceparent {}

impl FromStr for SpanContext {
    type Err = InvalidTraceparent;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.trim().split('-');
        let mut hex = |digits: usize, problem| {
            parts
                .next()
                .filter(|part| part.len() == digits && part.bytes().all(|b| b.is_ascii_hexdigit()))
                .and_then(|part| u128::from_str_radix(part, 16).ok())
                .ok_or(InvalidTraceparent(problem))
        };
        let version = hex(2, "it must start with a version of 2 hex digits")?;
        let trace_id = hex(32, "the trace id must be 32 hex digits")?;
        let span = hex(16, "the span id must be 16 hex digits")?;
        let flags = hex(2, "the flags must be 2 hex digits")?;
        if version == 0xff {
            return Err(InvalidTraceparent("version ff is forbidden"));
        }
        // Later versions may add parts.
        if version == 0 && parts.next().is_some() {
            return Err(InvalidTraceparent("version 00 has exactly four parts"));
        }
        Self { remote: true, ..Self::new(trace_id, span as u64, false) }
            .with_flags(flags as u8)
            .valid()
            .ok_or(InvalidTraceparent("an id is all zeros"))
    }
}

/// An id as 16 hexadecimal digits, with no allocation.
#[inline]
pub fn hex_digits(id: u64) -> [u8; 16] {
    std::array::from_fn(|at| b"0123456789abcdef"[(id >> (60 - 4 * at)) as usize & 15])
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

    #[test]
    fn a_traceparent_reads_back_as_written() {
        let text = format!("00-{TRACE}-00f067aa0ba902b7-01");
        let context: SpanContext = text.parse().unwrap();
        assert_eq!(context.span, 0x00f0_67aa_0ba9_02b7);
        assert!(context.sampled);
        assert_eq!(context.to_string(), text);
        assert_eq!(format!(" {}\r\n", text.to_uppercase()).parse(), Ok(context));
    }

    #[test]
    fn every_flag_survives_text_and_shared_memory() {
        for flags in 0..=u8::MAX {
            let text = format!("00-{TRACE}-00f067aa0ba902b7-{flags:02x}");
            let context = SpanContext { state_id: u32::MAX, ..text.parse().unwrap() };
            let back = SpanContext::unpack(context.pack());
            assert_eq!((back.to_string(), back.remote, back.state_id), (text, true, u32::MAX));
        }
    }

    #[test]
    fn a_later_version_may_have_more_parts_and_flags() {
        let context: SpanContext = format!("01-{TRACE}-00f067aa0ba902b7-02-x").parse().unwrap();
        assert!(!context.sampled);
    }

    #[test]
    fn each_fault_is_named() {
        for (text, cause) in [
            (String::new(), "version"),
            (format!("ff-{TRACE}-00f067aa0ba902b7-01"), "ff"),
            ("00-abc-00f067aa0ba902b7-01".into(), "trace id"),
            (format!("00-{TRACE}-+0f067aa0ba902b7-01"), "span id"),
            (format!("00-{TRACE}-00f067aa0ba902b7"), "flags"),
            (format!("00-{TRACE}-00f067aa0ba902b7-01-x"), "four parts"),
            (format!("00-{TRACE}-0000000000000000-01"), "zeros"),
        ] {
            let message = text.parse::<SpanContext>().unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
