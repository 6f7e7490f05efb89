//! How the engine asks a process for a window, and what the process answers.
//!
//! A *window* is a time in which a process that otherwise only times its steps records every kernel.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

/// Which windows a process opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    /// None: it has no device, or records every kernel anyway.
    Nothing,
    /// Those of `kernspan ctl PID capture`.
    Captures,
    /// Also those that the engine chooses.
    Automatic,
}

/// What the engine wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    /// No window.
    Closed,
    /// One that lasts until the next wish.
    Capture,
    /// One of this length.
    Automatic(Duration),
}

/// A window that has closed. Times are monotonic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Closed {
    /// When attaching began.
    pub start_ns: u64,
    /// When detaching ended.
    pub end_ns: u64,
    /// For how long those two may have held the program up.
    pub stall_ns: u64,
}

/// One process's end of that exchange, in its segment. Each field has one writer.
#[repr(C)]
pub struct WindowSwitch {
    /// A serial number, and below it the milliseconds of a [`Wish`].
    wish: AtomicU64,
    offer: AtomicU32,
    /// The serial of the last wish that was answered, and below it the name of the reason for refusing.
    answer: AtomicU64,
    /// When the latest window began. It is open if the last closed one began earlier.
    start_ns: AtomicU64,
    closed: [AtomicU64; 3],
}

impl WindowSwitch {
    pub(crate) const fn new() -> Self {
        Self {
            wish: AtomicU64::new(0),
            offer: AtomicU32::new(0),
            answer: AtomicU64::new(0),
            start_ns: AtomicU64::new(0),
            closed: [const { AtomicU64::new(0) }; 3],
        }
    }

    /// For the engine.
    pub fn ask(&self, wish: Wish) {
        let millis = match wish {
            Wish::Closed => 0,
            Wish::Capture => u32::MAX,
            Wish::Automatic(length) => length.as_millis().clamp(1, 60_000) as u32,
        };
        let serial = self.wish().0.wrapping_add(1);
        self.wish.store(u64::from(serial) << 32 | u64::from(millis), Release);
    }

    /// The latest wish, after its serial number.
    pub fn wish(&self) -> (u32, Wish) {
        let word = self.wish.load(Acquire);
        let wish = match word as u32 {
            0 => Wish::Closed,
            u32::MAX => Wish::Capture,
            millis => Wish::Automatic(Duration::from_millis(millis.into())),
        };
        ((word >> 32) as u32, wish)
    }

    /// For the process.
    pub fn set_offer(&self, offer: Offer) {
        self.offer.store(offer as u32, Relaxed);
    }

    /// What [`set_offer`](Self::set_offer) was given.
    #[inline]
    pub fn offer(&self) -> Offer {
        let all = [Offer::Nothing, Offer::Captures, Offer::Automatic];
        all.get(self.offer.load(Relaxed) as usize).copied().unwrap_or(Offer::Nothing)
    }

    /// For the process: it has met a wish, or refuses for the reason that has this id among the names.
    pub fn set_answer(&self, serial: u32, answer: Result<(), u32>) {
        let reason = answer.err().map_or(0, |name| name.wrapping_add(1));
        self.answer.store(u64::from(serial) << 32 | u64::from(reason), Release);
    }

    /// The answer to the latest wish, once it has come.
    pub fn answer(&self) -> Option<Result<(), u32>> {
        let word = self.answer.load(Acquire);
        let answer = (word as u32).checked_sub(1).map_or(Ok(()), Err);
        ((word >> 32) as u32 == self.wish().0).then_some(answer)
    }

    /// For the process, as it begins to attach.
    pub fn set_open(&self, start_ns: u64) {
        self.start_ns.store(start_ns, Release);
    }

    /// For the process.
    pub fn set_closed(&self, Closed { start_ns, end_ns, stall_ns }: Closed) {
        self.closed[2].store(stall_ns, Relaxed);
        self.closed[1].store(end_ns, Relaxed);
        self.closed[0].store(start_ns, Release);
    }

    /// Since when a window has been open, if one is.
    pub fn open_since(&self) -> Option<u64> {
        Some(self.start_ns.load(Acquire)).filter(|start_ns| *start_ns > self.last().start_ns)
    }

    /// The last window that closed, or zeros.
    pub fn last(&self) -> Closed {
        let [start_ns, end_ns, stall_ns] = self.closed.each_ref().map(|it| it.load(Acquire));
        Closed { start_ns, end_ns, stall_ns }
    }
}
