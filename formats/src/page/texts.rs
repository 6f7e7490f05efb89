//! Values that the page's data holds once, and refers to by their places.

use std::hash::Hash;

use kernspan_model::{TraceId, hex};
use kernspan_probe::printable;
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

/// Longer texts are cut.
const MAX_TEXT: usize = 500;

/// A place in [`Texts`]. Zero is the empty text.
pub(super) type TextId = usize;

/// It is written as a list.
pub(super) struct Interned<T>(FxHashMap<T, usize>);

impl<T> Default for Interned<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Hash + Eq> Interned<T> {
    pub fn id(&mut self, value: T) -> usize {
        let next = self.0.len();
        *self.0.entry(value).or_insert(next)
    }
}

impl<T: Serialize> Serialize for Interned<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut all = Vec::from_iter(&self.0);
        all.sort_unstable_by_key(|(_, id)| **id);
        serializer.collect_seq(all.into_iter().map(|(value, _)| value))
    }
}

#[derive(Serialize)]
pub(super) struct Texts(Interned<String>);

impl Default for Texts {
    fn default() -> Self {
        Self(Interned([(String::new(), 0)].into_iter().collect()))
    }
}

impl Texts {
    pub fn id(&mut self, text: &str) -> TextId {
        self.0.0.get(text).copied().unwrap_or_else(|| self.0.id(cut(text)))
    }

    pub fn trace(&mut self, trace: TraceId) -> TextId {
        self.0.id(hex(trace))
    }
}

/// As the page shows it.
pub(super) fn cut(text: &str) -> String {
    let more = if text.chars().nth(MAX_TEXT).is_some() { "…" } else { "" };
    printable(&format!("{text:.MAX_TEXT$}{more}"))
}
