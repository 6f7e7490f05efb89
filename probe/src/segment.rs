//! The segment, which is the shared memory of one process: a header, the name table, the pool of
//! chunks, and a descriptor for each chunk.
//!
//! Everything in it is an atomic and every index read from it is checked, so neither end can be
//! made to misbehave by what the other writes.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
#[cfg(not(test))]
pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64};

// This crate's unit tests are a model check, which needs these. See `writer/model.rs`.
#[cfg(test)]
pub(crate) use loom::sync::atomic::{AtomicU32, AtomicU64};

use crate::control::Control;
use crate::record::{RECORD_BYTES, Words};
use crate::resource::Source;
use crate::{FlushReport, Loss, Sampler, Seed};

pub(crate) const CHUNK_RECORDS: usize = 1024;
pub(crate) const CHUNK_BYTES: usize = CHUNK_RECORDS * RECORD_BYTES;
pub(crate) const NAME_TABLE_WORDS: usize = 1 << 20;
/// A whole number of pages, also where they are of 64 KiB.
pub(crate) const HEADER_BYTES: usize = 64 << 10;
const NAME_TABLE_BYTES: usize = NAME_TABLE_WORDS * 8;

/// In [`Descriptor::next`]: the thread has ended.
pub(crate) const CLOSED: u32 = u32::MAX;

pub(crate) type Chunk = [[AtomicU64; 2]; CHUNK_RECORDS];

/// Chunks are numbered from 1, so that 0 can mean none.
#[repr(C)]
#[cfg_attr(test, derive(Default))]
pub(crate) struct Header {
    pub seed: [AtomicU64; 2],
    /// The two parts of a [`Sampler`].
    pub sampler: [AtomicU64; 2],
    /// The context in `TRACEPARENT`.
    pub inherited: [[AtomicU64; 2]; 2],
    pub uses_tsc: AtomicU32,
    /// The published length of the name table. An entry is a length word, then the text.
    pub name_words: AtomicU32,
    /// For each source, the name that holds the process's resource attributes.
    pub resource: [AtomicU32; Source::COUNT],
    /// The process's parent when it joined.
    pub parent_pid: AtomicU32,
    pub devices_active: AtomicU32,
    /// Set by an engine that will read no more.
    pub abandoned: AtomicU32,
    /// The free list of chunks. The high half counts changes, against the ABA problem.
    free: AtomicU64,
    /// How many chunks have ever been used.
    pub touched: AtomicU32,
    in_use: AtomicU32,
    /// How many times a chunk has been taken.
    pub sequence: AtomicU64,
    /// A stack of the first chunks of threads that the reader has not seen yet.
    pub announced: AtomicU32,
    pub flush_requested: AtomicU32,
    pub flush_answered: AtomicU32,
    pub losses: [AtomicU64; Loss::ALL.len()],
    pub exported: AtomicU64,
    pub folded: AtomicU64,
    pub dropped: [AtomicU64; FlushReport::CAUSES],
    pub control: Control,
}

impl Header {
    /// Returns the count before.
    pub fn count_loss(&self, loss: Loss, count: usize) -> u64 {
        self.losses[loss as usize].fetch_add(count as u64, Relaxed)
    }
}

/// Each has a cache line to itself, because its thread writes `committed` for every marker.
#[repr(C, align(64))]
#[cfg_attr(test, derive(Default))]
pub(crate) struct Descriptor {
    pub committed: AtomicU32,
    /// The thread's next chunk, or [`CLOSED`]. Once set, `committed` is final.
    pub next: AtomicU32,
    /// The next chunk in the free or the announced stack.
    pub link: AtomicU32,
    pub thread: AtomicU32,
    pub sequence: AtomicU64,
    /// The ticks when the chunk was taken, so before any of its records was committed.
    pub taken_at: AtomicU64,
}

/// Whether a write may use the last chunks of the pool, which are reserved.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Priority {
    Normal,
    /// For the end of a span that any thread may close. No thread has reserved room for it.
    Closing,
}

/// A view of a mapped segment.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Segment {
    base: *mut u8,
    chunks: u32,
}

// SAFETY: the memory is only reached through atomics.
unsafe impl Send for Segment {}

impl Segment {
    /// Stands where a `repr(C)` struct has no segment. Only [`Self::present`] may be called on it.
    pub const ABSENT: Self = Self { base: std::ptr::null_mut(), chunks: 0 };

    /// # Safety
    ///
    /// `base` must be a page-aligned, writable mapping of `Self::bytes(chunks)` bytes that outlives
    /// all copies of the view and all references from them.
    pub unsafe fn from_raw(base: *mut u8, chunks: u32) -> Self {
        Self { base, chunks }
    }

    pub const fn bytes(chunks: u32) -> usize {
        Self::descriptors_offset(chunks) + chunks as usize * size_of::<Descriptor>()
    }

    pub const fn chunk_offset(index: u32) -> usize {
        HEADER_BYTES + NAME_TABLE_BYTES + index as usize * CHUNK_BYTES
    }

    const fn descriptors_offset(chunks: u32) -> usize {
        Self::chunk_offset(chunks)
    }

    #[inline]
    pub fn present(&self) -> Option<&Self> {
        (!self.base.is_null()).then_some(self)
    }

    pub fn base(&self) -> *mut u8 {
        self.base
    }

    pub fn chunks(&self) -> u32 {
        self.chunks
    }

    /// # Safety
    ///
    /// The layout must have a `T`, made of atomics only, at `offset`.
    unsafe fn at<T>(&self, offset: usize) -> &T {
        // SAFETY: the mapping covers the layout, and any bytes are valid atomics.
        unsafe { &*self.base.add(offset).cast() }
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the header comes first.
        unsafe { self.at(0) }
    }

    /// The second half of the header's pages, where snapshots of threads are left.
    pub fn mailbox<T>(&self) -> *const T {
        const OFFSET: usize = HEADER_BYTES / 2;
        const { assert!(size_of::<Header>() <= OFFSET && size_of::<T>() <= OFFSET) };
        self.base.wrapping_add(OFFSET).cast()
    }

    pub fn name_table(&self) -> &[AtomicU64; NAME_TABLE_WORDS] {
        // SAFETY: the table follows the header.
        unsafe { self.at(HEADER_BYTES) }
    }

    pub fn chunk(&self, number: u32) -> Option<(&Descriptor, &Chunk)> {
        let index = number.checked_sub(1).filter(|index| *index < self.chunks)?;
        let descriptor =
            Self::descriptors_offset(self.chunks) + index as usize * size_of::<Descriptor>();
        // SAFETY: the index was checked against the number of chunks.
        Some(unsafe { (self.at(descriptor), self.at(Self::chunk_offset(index))) })
    }

    pub fn seed(&self) -> Seed {
        let [threshold, follows_parent] = load(&self.header().sampler);
        let sampler = Sampler { threshold, follows_parent: follows_parent != 0 };
        Seed::new(load(&self.header().seed), sampler)
    }

    pub fn is_abandoned(&self) -> bool {
        self.header().abandoned.load(Relaxed) != 0
    }

    /// Copies the name table from `start` on, and lets the reader see it.
    pub fn publish_names(&self, names: &[u64], start: usize) {
        for (shared, word) in self.name_table()[start..].iter().zip(&names[start..]) {
            shared.store(*word, Relaxed);
        }
        self.header().name_words.store(names.len() as u32, Release);
    }

    pub fn has_room(&self, priority: Priority) -> bool {
        let reserved = if priority == Priority::Normal { self.chunks / 32 } else { 0 };
        self.header().in_use.load(Relaxed) < self.chunks - reserved
    }

    /// Takes an empty chunk for `thread`: the last one freed, whose pages are warm, else a new one.
    pub fn take_chunk(&self, thread: u32, ticks: u64, priority: Priority) -> Option<u32> {
        if !self.has_room(priority) {
            return None;
        }
        let header = self.header();
        let number = self.pop_free().or_else(|| {
            let grow = |touched: u32| (touched < self.chunks).then(|| touched + 1);
            header.touched.fetch_update(Relaxed, Relaxed, grow).ok().map(|before| before + 1)
        })?;
        header.in_use.fetch_add(1, Relaxed);
        let (descriptor, _) = self.chunk(number)?;
        descriptor.committed.store(0, Relaxed);
        descriptor.next.store(0, Relaxed);
        descriptor.thread.store(thread, Relaxed);
        descriptor.taken_at.store(ticks, Relaxed);
        descriptor.sequence.store(header.sequence.fetch_add(1, AcqRel), Relaxed);
        Some(number)
    }

    fn pop_free(&self) -> Option<u32> {
        let pop = |top: u64| {
            let (descriptor, _) = self.chunk(top as u32)?;
            Some(restack(top, descriptor.link.load(Relaxed)))
        };
        self.header().free.fetch_update(AcqRel, Acquire, pop).ok().map(|top| top as u32)
    }

    pub fn free_chunk(&self, number: u32) {
        let Some((descriptor, _)) = self.chunk(number) else { return };
        let push = |top: u64| {
            descriptor.link.store(top as u32, Relaxed);
            Some(restack(top, number))
        };
        let _ = self.header().free.fetch_update(Release, Relaxed, push);
        self.header().in_use.fetch_sub(1, Relaxed);
    }

    /// Tells the reader of a thread's first chunk.
    pub fn announce(&self, number: u32) {
        let Some((descriptor, _)) = self.chunk(number) else { return };
        let push = |top| {
            descriptor.link.store(top, Relaxed);
            Some(number)
        };
        let _ = self.header().announced.fetch_update(Release, Relaxed, push);
    }
}

pub(crate) fn load(words: &[AtomicU64; 2]) -> Words {
    words.each_ref().map(|word| word.load(Relaxed))
}

pub(crate) fn store(shared: &[AtomicU64; 2], words: Words) {
    shared.iter().zip(words).for_each(|(shared, word)| shared.store(word, Relaxed));
}

fn restack(old_top: u64, number: u32) -> u64 {
    (old_top >> 32).wrapping_add(1) << 32 | u64::from(number)
}
