//! What the span of a stall says.
//!
//! A *stall* is time in which the host kept a span from going on. It is a leaf in the scope
//! [`HOST_SCOPE`](keys::HOST_SCOPE), under the span that it delayed, and is named after its kind.

use std::fmt;

use kernspan_probe::SpanContext;

use crate::{Link, Span, Text, Value, keys};

/// The reason of a [`StallKind::CpuWait`] that the cgroup's quota caused.
pub const QUOTA: &str = "cgroup quota";

/// What a thread was kept by. Time that is in two stalls at once belongs to the earlier kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StallKind {
    /// kernspan itself, as it opened or closed a [window](crate::window).
    Profiler,
    /// Python's garbage collector.
    Gc,
    /// Compiling or loading code.
    Compile,
    /// Another task that held the event loop.
    EventLoop,
    /// Waiting for Python's lock.
    Gil,
    /// Being runnable with no core.
    CpuWait,
    /// Touching new or swapped memory.
    PageFaults,
    /// Sleeping in the kernel.
    Blocked,
    /// No stall, but the stack of a thread that ran for much longer than usual.
    Running,
}

impl StallKind {
    /// Every kind.
    pub const ALL: [Self; 9] = [
        Self::Profiler,
        Self::Gc,
        Self::Compile,
        Self::EventLoop,
        Self::Gil,
        Self::CpuWait,
        Self::PageFaults,
        Self::Blocked,
        Self::Running,
    ];

    /// The name of its spans, and of its cause.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Profiler => "profiler",
            Self::Gc => "gc",
            Self::Compile => "compile",
            Self::EventLoop => "event_loop",
            Self::Gil => "gil",
            Self::CpuWait => "cpu_wait",
            Self::PageFaults => "page_faults",
            Self::Blocked => "blocked",
            Self::Running => "running",
        }
    }

    /// The kind of this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

/// The name, the attributes and the link of a stall.
#[derive(Clone, Debug, PartialEq)]
pub struct Stall {
    /// Its kind.
    pub kind: StallKind,
    /// A few words that stalls of one origin share, such as `generation 2` or `socket`.
    pub reason: Text,
    /// What else is known, or nothing.
    pub detail: Text,
    /// How much of its span it took.
    pub ns: u64,
    /// How many short stalls it is the sum of, or 1.
    pub count: u64,
    /// Whether another span stands for the same stall, under something else that it delayed.
    pub is_shared: bool,
    /// A [`Frame`] on each line, innermost first, or nothing. For the GIL, it is the holder's.
    pub stack: Text,
    /// The span that held the GIL or the event loop.
    pub culprit: Option<SpanContext>,
}

impl Stall {
    /// One of which no more is known.
    pub fn new(kind: StallKind, reason: impl Into<Text>, ns: u64) -> Self {
        let (reason, [detail, stack]) = (reason.into(), Default::default());
        Self { kind, reason, detail, ns, count: 1, is_shared: false, stack, culprit: None }
    }

    /// `None` if `span` is no stall.
    pub fn read(span: &Span) -> Option<Self> {
        let kind = StallKind::named(&span.name).filter(|_| span.scope == keys::HOST_SCOPE)?;
        let text = |key| span.attribute(key).and_then(Value::as_text).cloned().unwrap_or_default();
        Some(Self {
            kind,
            reason: text(keys::STALL_REASON),
            detail: text(keys::STALL_DETAIL),
            ns: span.count(keys::STALL_NS).unwrap_or(u64::MAX).min(span.duration()),
            count: span.count(keys::STALL_COUNT).unwrap_or(1),
            is_shared: span.attribute(keys::STALL_SHARED) == Some(&Value::Bool(true)),
            stack: text(keys::STACK),
            culprit: span.links.first().map(|link| link.context),
        })
    }

    /// Its kind and its reason, such as `gc: generation 2`.
    pub fn title(&self) -> String {
        let colon = if self.reason.is_empty() { "" } else { ": " };
        format!("{}{colon}{}", self.kind.name(), self.reason)
    }

    /// Makes it of a span that has no attributes or links.
    pub fn write_on(self, span: &mut Span) {
        (span.scope, span.name) = (keys::HOST_SCOPE.into(), self.kind.name().into());
        let text = |text: Text| (!text.is_empty()).then_some(Value::Text(text));
        let attributes = [
            (keys::STALL_REASON, text(self.reason)),
            (keys::STALL_NS, Some(self.ns.into())),
            (keys::STALL_COUNT, (self.count > 1).then(|| self.count.into())),
            (keys::STALL_DETAIL, text(self.detail)),
            (keys::STACK, text(self.stack)),
            (keys::STALL_SHARED, self.is_shared.then_some(Value::Bool(true))),
        ];
        span.attributes.extend(attributes.into_iter().filter_map(|it| Some((it.0.into(), it.1?))));
        span.links.extend(self.culprit.map(|it| Link::because(keys::CULPRIT_LINK, it)));
    }
}

/// A line of a stack: `function at file:line`, less what is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The function, or its address.
    pub function: &'a str,
    /// Its source file, or else its library, or nothing.
    pub file: &'a str,
    /// Zero if it is not known.
    pub line: u32,
}

impl<'a> Frame<'a> {
    /// Reads what it prints as.
    pub fn parse(text: &'a str) -> Self {
        let (function, place) = text.split_once(" at ").unwrap_or((text, ""));
        let numbered = place.rsplit_once(':').and_then(|it| Some((it.0, it.1.parse().ok()?)));
        let (file, line) = numbered.unwrap_or((place, 0));
        Self { function, file, line }
    }
}

impl fmt::Display for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [function, file] = [self.function, self.file].map(kernspan_probe::printable);
        match (self.file, self.line) {
            ("", _) => write!(f, "{function}"),
            (_, 0) => write!(f, "{function} at {file}"),
            (_, line) => write!(f, "{function} at {file}:{line}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_reads_back_with_its_frames() {
        let frames = [
            Frame { function: "a::<B as C>::run", file: "/my code at home/c:d.rs", line: 7 },
            Frame { function: "read", file: "libc.so.6", line: 0 },
            Frame { function: "0x1f", file: "", line: 0 },
        ];
        let stall = Stall {
            count: 3,
            stack: frames.map(|frame| frame.to_string()).join("\n").into(),
            culprit: Some(SpanContext::new(1, 2, true)),
            ..Stall::new(StallKind::Gil, "thread hog", 40)
        };
        let mut span = Span { start: 100, end: 200, ..Span::default() };
        stall.clone().write_on(&mut span);
        assert_eq!(Stall::read(&span).as_ref(), Some(&stall));
        assert_eq!(Vec::from_iter(stall.stack.lines().map(Frame::parse)), frames);
    }
}
