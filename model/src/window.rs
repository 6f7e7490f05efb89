//! What the span of a window says.
//!
//! A *window* is a time in which a process that otherwise only times its steps records every kernel. Its span
//! is a trace by itself, in the scope [`WINDOW_SCOPE`](keys::WINDOW_SCOPE).

use std::fmt;

use crate::intervals::Interval;
use crate::{Span, Text, Value, keys};

/// In a window, work is taken to last longer by at most this share.
pub const OVERHEAD: f64 = 0.35;

/// Why a window was opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// To learn what ordinary steps run.
    Baseline,
    /// Steps had become slow.
    Slow,
    /// `kernspan ctl PID capture`.
    Capture,
}

/// The kernel that has made steps slow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlowKernel {
    /// The name of those steps.
    pub step: Text,
    /// The kernel's name.
    pub kernel: Text,
    /// Its time in each step of the window.
    pub ns: u64,
    /// The same in the baseline.
    pub typical_ns: u64,
    /// When the steps became slow.
    pub since: u64,
}

/// A window that is over.
pub struct Window {
    /// From the start of attaching to the end of detaching.
    pub time: Interval,
    /// Why it was opened.
    pub reason: Reason,
    /// For how long those two may have held the program up.
    pub stall_ns: u64,
    /// What it found.
    pub slow_kernel: Option<SlowKernel>,
}

impl Window {
    /// Makes it of a span that has its times, and no attributes.
    pub fn write_on(self, span: &mut Span) {
        (span.scope, span.name) = (keys::WINDOW_SCOPE.into(), keys::WINDOW.into());
        let reason = match self.reason {
            Reason::Baseline => "baseline",
            Reason::Slow => "slow",
            Reason::Capture => "capture",
        };
        let mut add = |key: &'static str, value| span.attributes.push((key.into(), value));
        add(keys::WINDOW_REASON, Value::Text(reason.into()));
        add(keys::WINDOW_STALL_NS, self.stall_ns.into());
        if let Some(SlowKernel { step, kernel, ns, typical_ns, since }) = self.slow_kernel {
            add(keys::WINDOW_STEP, Value::Text(step));
            add(keys::WINDOW_KERNEL, Value::Text(kernel));
            add(keys::WINDOW_KERNEL_NS, ns.into());
            add(keys::WINDOW_TYPICAL_NS, typical_ns.into());
            add(keys::WINDOW_SLOW_FOR_NS, self.time.0.saturating_sub(since).into());
        }
    }
}

impl SlowKernel {
    /// `None` unless `span` is a window that found one.
    #[inline]
    pub fn read(span: &Span) -> Option<Self> {
        (span.scope == keys::WINDOW_SCOPE).then_some(())?;
        let text = |key| span.attribute(key)?.as_text().cloned();
        Some(Self {
            step: text(keys::WINDOW_STEP)?,
            kernel: text(keys::WINDOW_KERNEL)?,
            ns: span.count(keys::WINDOW_KERNEL_NS)?,
            typical_ns: span.count(keys::WINDOW_TYPICAL_NS)?,
            since: span.start.saturating_sub(span.count(keys::WINDOW_SLOW_FOR_NS)?),
        })
    }

    /// What it adds to each step.
    pub fn extra_ns(&self) -> u64 {
        self.ns.saturating_sub(self.typical_ns)
    }
}

impl fmt::Display for SlowKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [kernel, step] = [&self.kernel, &self.step].map(|it| kernspan_probe::printable(it));
        let [ms, typical_ms] = [self.ns, self.typical_ns].map(|ns| ns as f64 / 1e6);
        write!(f, "{kernel} takes {ms:.3} ms of each \"{step}\", and typically {typical_ms:.3} ms")
    }
}
