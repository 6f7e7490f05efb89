//! For fuzzing: a writer that can break every rule of the shared-memory protocol.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::{Reader, SLICE_CHUNKS};
use crate::linux::memory::{self, Retired};
use crate::segment::{CHUNK_RECORDS, CLOSED, Priority, Segment, store};

const CHUNKS: u32 = 8;

/// Writes anything into a small segment of its own, whose ticks are nanoseconds.
pub struct FuzzWriter {
    segment: Segment,
    /// The chunk that each thread writes to, or zero.
    chunks: [u32; 3],
}

impl FuzzWriter {
    /// The reader has a mapping of its own.
    pub fn new() -> io::Result<(Self, Reader)> {
        let (segment, file) = memory::create(CHUNKS, &mut Retired::new())?;
        let writer = Self { segment, chunks: [0; 3] };
        store(&segment.header().seed, [1, 2]);
        store(&segment.header().sampler, [u64::MAX, 1]);
        segment.header().uses_tsc.store(0, Relaxed);
        segment.header().devices_active.store(1, Relaxed);
        let mut reader = Reader::over(memory::map(&file, CHUNKS)?, SLICE_CHUNKS);
        (reader.owns_mapping, reader.pid) = (true, std::process::id());
        Ok((writer, reader))
    }

    /// Commits a record, and returns its serial. Threads have the ids 1, 2 and 3.
    pub fn write(&mut self, thread: usize, words: [u64; 2]) -> Option<u64> {
        if self.chunks[thread % 3] == 0 {
            self.next_chunk(thread, 0);
        }
        let (descriptor, records) = self.segment.chunk(self.chunks[thread % 3])?;
        let place = descriptor.committed.load(Relaxed);
        store(records.get(place as usize)?, words);
        descriptor.committed.store(place + 1, Relaxed);
        let first = descriptor.sequence.load(Relaxed).wrapping_mul(CHUNK_RECORDS as u64);
        Some(first.wrapping_add(place.into()))
    }

    /// Moves a thread on to another chunk, if there is one.
    pub fn next_chunk(&mut self, thread: usize, ticks: u64) {
        let id = (thread % 3 + 1) as u32;
        let Some(next) = self.segment.take_chunk(id, ticks, Priority::Closing) else { return };
        match self.segment.chunk(std::mem::replace(&mut self.chunks[thread % 3], next)) {
            Some((descriptor, _)) => descriptor.next.store(next, Relaxed),
            None => self.segment.announce(next),
        }
    }

    /// Ends a thread. Its next record starts another.
    pub fn end_thread(&mut self, thread: usize) {
        let last = self.segment.chunk(std::mem::take(&mut self.chunks[thread % 3]));
        last.inspect(|(descriptor, _)| descriptor.next.store(CLOSED, Relaxed));
    }

    /// Adds a word to the name table.
    pub fn add_name_word(&self, word: u64) {
        let index = self.segment.header().name_words.fetch_add(1, Relaxed);
        self.segment.name_table().get(index as usize).inspect(|it| it.store(word, Relaxed));
    }

    /// Overwrites a field of the header, or of the descriptor of `chunk`.
    pub fn overwrite(&self, field: usize, chunk: u32, value: u64) {
        let header = self.segment.header();
        let Some((it, _)) = self.segment.chunk(chunk % CHUNKS + 1) else { return };
        let narrow = [
            [&it.committed, &it.next, &it.link, &it.thread, &header.touched, &header.announced],
            [
                &header.uses_tsc,
                &header.name_words,
                &header.resource[chunk as usize % header.resource.len()],
                &header.devices_active,
                &header.flush_requested,
                &header.flush_answered,
            ],
        ];
        let wide = [&it.sequence, &it.taken_at, &header.sequence].into_iter();
        let wide = Vec::from_iter(wide.chain(&header.losses));
        let (narrow, field) = (narrow.as_flattened(), field % (12 + wide.len()));
        match narrow.get(field) {
            Some(field) => field.store(value as u32, Relaxed),
            None => wide[field - narrow.len()].store(value, Relaxed),
        }
    }
}

impl Drop for FuzzWriter {
    fn drop(&mut self) {
        // SAFETY: the mapping is this writer's alone.
        unsafe { memory::unmap(&self.segment) };
    }
}
