//! A map that forgets its older half when it is told to, in constant time for each entry.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// The entries of two generations.
pub struct Recent<K, V> {
    new: FxHashMap<K, V>,
    old: FxHashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { new: FxHashMap::default(), old: FxHashMap::default() }
    }
}

impl<K: Hash + Eq, V> Recent<K, V> {
    /// The value of `key` in either generation.
    #[inline]
    pub fn get(&self, key: &K) -> Option<&V> {
        self.new.get(key).or_else(|| self.old.get(key))
    }

    /// Adds to the newer generation.
    #[inline]
    pub fn insert(&mut self, key: K, value: V) {
        self.new.insert(key, value);
    }

    /// Removes `key` from both.
    #[inline(always)]
    pub fn remove(&mut self, key: &K) -> Option<V> {
        let old = if self.old.is_empty() { None } else { self.old.remove(key) };
        if self.new.is_empty() { old } else { self.new.remove(key).or(old) }
    }

    /// How many were inserted since the last [`age`](Self::age), and are still there.
    #[inline]
    pub fn new_len(&self) -> usize {
        self.new.len()
    }

    /// Forgets those that were inserted before the last call. They are shown to `forget` first.
    pub fn age(&mut self, forget: impl FnMut(V)) {
        self.old.drain().map(|(_, value)| value).for_each(forget);
        std::mem::swap(&mut self.new, &mut self.old);
    }
}
