//! A hash map with generational eviction, which takes constant time for each entry.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

/// Entries are inserted into the young generation. When that is full, the old generation is evicted
/// and the young one takes its place. So it holds the latest `generation` entries at least, and twice
/// as many at most.
#[derive(Clone)]
pub struct BoundedMap<K, V, S = FxBuildHasher> {
    young: HashMap<K, V, S>,
    old: HashMap<K, V, S>,
    generation: usize,
}

/// One in which only [`evict`](Self::evict) ends a generation.
impl<K: Hash + Eq, V> Default for BoundedMap<K, V> {
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

impl<K: Hash + Eq, V, S: BuildHasher + Default> BoundedMap<K, V, S> {
    /// An empty one.
    pub fn new(generation: usize) -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), generation }
    }

    /// The value of `key` in either generation.
    #[inline]
    pub fn get(&self, key: &K) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    /// The values of both generations.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.young.values().chain(self.old.values())
    }

    /// Like [`get`](Self::get), to change it.
    #[inline]
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.young.get_mut(key).or_else(|| self.old.get_mut(key))
    }

    /// Adds an entry. False if the young generation had the key.
    #[inline]
    pub fn insert(&mut self, key: K, value: V) -> bool {
        self.insert_evicting(key, value, drop)
    }

    /// Adds an entry, and gives `evicted` the values that go to make room.
    #[inline]
    pub fn insert_evicting(&mut self, key: K, value: V, evicted: impl FnMut(V)) -> bool {
        if self.young.len() >= self.generation {
            self.evict(evicted);
        }
        self.young.insert(key, value).is_none()
    }

    /// The value of `key`, or a new one. It moves to the young generation, so entries in use stay.
    #[inline]
    pub fn touch(&mut self, key: K, new: impl FnOnce() -> V) -> &mut V {
        if self.young.len() >= self.generation && !self.young.contains_key(&key) {
            let value = self.old.remove(&key).unwrap_or_else(new);
            self.evict(drop);
            return self.young.entry(key).or_insert(value);
        }
        self.young.entry(key).or_insert_with_key(|key| self.old.remove(key).unwrap_or_else(new))
    }

    /// Removes `key` from the old generation.
    #[inline(always)]
    pub fn take_old(&mut self, key: &K) -> Option<V> {
        if self.old.is_empty() { None } else { self.old.remove(key) }
    }

    /// Removes `key` from both generations.
    #[inline(always)]
    pub fn remove(&mut self, key: &K) -> Option<V> {
        let old = self.take_old(key);
        if self.young.is_empty() { old } else { self.young.remove(key).or(old) }
    }

    /// Ends a generation now, and gives `evicted` the values of the old one.
    #[inline(never)]
    pub fn evict(&mut self, evicted: impl FnMut(V)) {
        self.old.drain().map(|(_, value)| value).for_each(evicted);
        std::mem::swap(&mut self.young, &mut self.old);
    }
}
