//! Collections that never lock, so that they are safe across `fork` and in any callback.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use kernspan_probe::{TextMap, number_key};

/// A short list that only grows.
pub(super) struct Registry<T> {
    items: [OnceLock<T>; 256],
    len: AtomicUsize,
}

impl<T> Registry<T> {
    pub const fn new() -> Self {
        Self { items: [const { OnceLock::new() }; 256], len: AtomicUsize::new(0) }
    }

    /// `None` if it is full.
    pub fn push(&self, item: T) -> Option<&T> {
        Some(self.items.get(self.len.fetch_add(1, Relaxed))?.get_or_init(|| item))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.items.iter().take(self.len.load(Relaxed)).filter_map(OnceLock::get)
    }
}

/// What a handle stands for. The handle may be another collector's, so it is only a number here.
pub(super) struct ByHandle<T>(TextMap<AtomicPtr<T>>);

impl<T: Sync> ByHandle<T> {
    pub const fn new() -> Self {
        Self(TextMap::new())
    }

    fn place(&self, handle: usize) -> Option<&AtomicPtr<T>> {
        let key = number_key([handle as u64, 0, 0]);
        self.0.get_or_insert(&key, |_| AtomicPtr::default())
    }

    pub fn set(&self, handle: usize, value: &'static T) {
        self.place(handle)
            .inspect(|place| place.store(std::ptr::from_ref(value).cast_mut(), Release));
    }

    pub fn get(&self, handle: usize) -> Option<&'static T> {
        // SAFETY: the pointer is null, or the static reference that `set` was given.
        unsafe { self.place(handle)?.load(Acquire).as_ref() }
    }
}
