//! The runtime switches of a process: whether it is paused, and which domains it records.
//!
//! They are in the segment's header, so that the engine can set them as well as the process. One
//! *control word* holds the pause flags and a hash of the domain patterns, so any change shows in
//! it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use crate::window::WindowSwitch;
use crate::{clock, domains, text};

/// While the engine is paused it listens at its address plus this suffix. A new process can thus
/// find out before its first record, with no round trip.
pub const PAUSE_SIGN_SUFFIX: &str = "/paused";

pub(crate) const PAUSED: u64 = 1;
/// Paused permanently.
const DETACHED: u64 = 2;
/// The bits of the word that hold a hash of the patterns, which is zero for none.
pub(crate) const PATTERNS: u64 = !(PAUSED | DETACHED | SWITCHED_OFF);
/// Only in a [`Switch`](crate::switch::Switch).
pub(crate) const SWITCHED_OFF: u64 = 4;
const KNOWN_PAUSES: usize = 32;

/// One process's switches.
#[repr(C, align(64))]
pub struct Control {
    pub(crate) word: AtomicU64,
    pause_count: AtomicU32,
    /// 1 while the engine has paused the process, 2 when it is about to resume it, or else 0.
    engine_pause: AtomicU32,
    /// When the latest pauses began and ended, for device records, which come late.
    pauses: [[AtomicU64; 2]; KNOWN_PAUSES],
    /// Whether it records every kernel, if it otherwise only times its steps.
    pub window: WindowSwitch,
    /// Ends at its first NUL.
    patterns: [AtomicU8; domains::MAX_BYTES],
}

impl Control {
    pub(crate) const fn new() -> Self {
        Self {
            word: AtomicU64::new(0),
            pause_count: AtomicU32::new(0),
            engine_pause: AtomicU32::new(0),
            pauses: [const { [AtomicU64::new(0), AtomicU64::new(0)] }; KNOWN_PAUSES],
            window: WindowSwitch::new(),
            patterns: [const { AtomicU8::new(0) }; domains::MAX_BYTES],
        }
    }

    /// Records nothing that begins from now on. What has begun still ends.
    pub fn pause(&self) {
        if self.word.fetch_or(PAUSED, AcqRel) & PAUSED == 0 {
            let count = self.pause_count.fetch_add(1, Relaxed);
            let [from, until] = &self.pauses[count as usize % KNOWN_PAUSES];
            from.store(clock::monotonic_ns(), Relaxed);
            until.store(u64::MAX, Release);
        }
    }

    /// Ends a pause. Pauses do not nest.
    pub fn resume(&self) {
        self.engine_pause.store(0, Relaxed);
        let resumed = |word| (word & (PAUSED | DETACHED) == PAUSED).then_some(word & !PAUSED);
        if self.word.fetch_update(AcqRel, Acquire, resumed).is_ok() {
            let now = clock::monotonic_ns();
            for [_, until] in &self.pauses {
                let _ = until.compare_exchange(u64::MAX, now, Relaxed, Relaxed);
            }
        }
    }

    /// Pauses permanently.
    pub fn detach(&self) {
        self.word.fetch_or(DETACHED, AcqRel);
        self.pause();
    }

    /// Whether it is paused now.
    pub fn is_paused(&self) -> bool {
        self.word.load(Relaxed) & PAUSED != 0
    }

    /// Pauses on the engine's behalf. Only such a pause switches vendor libraries off, since they
    /// take a while to come back.
    pub fn pause_by_engine(&self) {
        self.pause();
        self.engine_pause.store(1, Relaxed);
    }

    /// Tells vendor libraries to switch on again, ahead of a [`resume`](Self::resume).
    pub fn wake_vendors(&self) {
        let _ = self.engine_pause.compare_exchange(1, 2, Relaxed, Relaxed);
    }

    /// Whether it is paused by [`pause_by_engine`](Self::pause_by_engine).
    pub fn is_paused_by_engine(&self) -> bool {
        self.engine_pause.load(Relaxed) != 0
    }

    /// Whether vendor libraries are to be off.
    pub fn are_vendors_idle(&self) -> bool {
        self.engine_pause.load(Relaxed) == 1
    }

    /// Whether it has ever been paused.
    pub fn has_paused(&self) -> bool {
        self.pause_count.load(Relaxed) != 0
    }

    #[inline]
    pub(crate) fn was_paused_at(&self, ns: u64) -> bool {
        self.was_paused_during(ns, ns)
    }

    /// Whether one of its latest pauses lies at least partly between these monotonic times.
    #[inline]
    pub fn was_paused_during(&self, start: u64, end: u64) -> bool {
        let touches = |[from, until]: &[AtomicU64; 2]| {
            start < until.load(Acquire) && from.load(Relaxed) <= end
        };
        self.pauses.iter().take(self.pause_count.load(Relaxed) as usize).any(touches)
    }

    /// Replaces the patterns with a list that [`domains::check`] has passed.
    pub fn set_domains(&self, list: &str) {
        let bytes = list.bytes().chain([0]);
        self.patterns.iter().zip(bytes).for_each(|(shared, byte)| shared.store(byte, Relaxed));
        let hash = self.with_patterns(hash);
        let _ = self.word.fetch_update(AcqRel, Acquire, |word| Some(word & !PATTERNS | hash));
    }

    pub(crate) fn with_patterns<R>(&self, read: impl FnOnce(&[u8]) -> R) -> R {
        let (mut copy, mut len) = ([0; domains::MAX_BYTES], 0);
        let bytes = self.patterns.iter().map(|byte| byte.load(Relaxed));
        for (place, byte) in copy.iter_mut().zip(bytes.take_while(|byte| *byte != 0)) {
            (*place, len) = (byte, len + 1);
        }
        read(&copy[..len])
    }

    /// Whether the patterns take in `domain`, paused or not.
    pub fn selects(&self, domain: &[u8]) -> bool {
        self.with_patterns(|list| domains::selects(list, domain))
    }

    /// Changes whenever the patterns do.
    #[inline]
    pub fn patterns_version(&self) -> u64 {
        self.word.load(Acquire) & PATTERNS
    }

    /// Carries the program's own pause over to another segment, or to none.
    pub(crate) fn take_pause_from(&self, other: &Self) {
        let word = other.word.load(Relaxed);
        self.word.fetch_and(!DETACHED, Relaxed);
        match word {
            _ if word & DETACHED != 0 => self.detach(),
            _ if word & PAUSED != 0 && !other.is_paused_by_engine() => self.pause(),
            _ => self.resume(),
        }
    }
}

impl Default for Control {
    fn default() -> Self {
        Self::new()
    }
}

pub(crate) fn hash(list: &[u8]) -> u64 {
    if list.is_empty() { 0 } else { (text::hash(list) | 1 << 63) & PATTERNS }
}
