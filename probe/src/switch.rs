//! Whether a domain is being recorded, cached so that a marker pays for one comparison.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::control::{PATTERNS, PAUSED, SWITCHED_OFF, hash};
use crate::{TextMap, domains, table};

/// One domain's cache: the control word for which it was last found to be on or off. All zeros is a
/// valid initial state.
#[repr(transparent)]
#[derive(Debug, Default)]
pub struct Switch(AtomicU64);

impl Switch {
    /// An empty cache.
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// True if the domain is on, and false if only [`is_on`](Self::is_on) can tell.
    #[inline(always)]
    pub fn is_known_on(&self) -> bool {
        self.0.load(Relaxed) == table::control().word.load(Relaxed)
    }

    /// The control word for which it was last found to be on, unless it has been off since.
    #[inline]
    pub(crate) fn on_for(&self) -> Option<u64> {
        Some(self.0.load(Relaxed)).filter(|word| word & SWITCHED_OFF == 0)
    }

    /// Whether a marker of `domain` that begins now is to be recorded.
    #[inline]
    pub fn is_on<'a>(&self, domain: impl FnOnce() -> &'a [u8]) -> bool {
        let word = table::control().word.load(Acquire);
        match self.0.load(Relaxed) ^ word {
            0 => true,
            SWITCHED_OFF => false,
            _ => word & PAUSED == 0 && self.decide(word, domain()),
        }
    }

    #[cold]
    fn decide(&self, word: u64, domain: &[u8]) -> bool {
        table::control().with_patterns(|list| {
            let on = domains::selects(list, domain);
            // Patterns that are being replaced do not go with the word yet.
            if hash(list) == word & PATTERNS {
                self.0.store(if on { word } else { word | SWITCHED_OFF }, Relaxed);
            }
            on
        })
    }
}

/// [`Switch::is_on`] for callers with nowhere to keep a switch.
#[inline]
pub fn is_on(domain: &[u8]) -> bool {
    static SWITCHES: TextMap<Switch> = TextMap::new();
    Switch::new().is_known_on()
        || match SWITCHES.get_or_insert(domain, |_| Switch::new()) {
            Some(switch) => switch.is_on(|| domain),
            None => Switch::new().is_on(|| domain),
        }
}
