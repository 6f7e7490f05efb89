//! A thread's stream, which is its chain of chunks, and the encoding of records into it.

use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::record::{Head, RECORD_BYTES, Words, tag, value_type};
use crate::segment::{CHUNK_RECORDS, Chunk, Priority};
use crate::table::Binding;
use crate::thread_state::Stream;
use crate::truncation::{clip_and_count, clip_list_and_count};
use crate::{Field, Loss, Name, SpanContext, Value, clock, process};

pub(super) const CONTEXT_RECORDS: usize = 2;
const PREFETCH_RECORDS: usize = 32;
const LOSSES_BETWEEN_CHECKS: u64 = 1 << 16;

impl Stream {
    pub fn new(binding: &Binding) -> Self {
        let Some(segment) = binding.segment.present() else { return Self::DETACHED };
        Self {
            seed: segment.seed(),
            uses_tsc: segment.header().uses_tsc.load(Relaxed) != 0,
            thread: binding.thread,
            segment: *segment,
            ..Self::DETACHED
        }
    }

    #[inline(always)]
    pub fn has_chunk(&self) -> bool {
        !self.chunk.is_null()
    }

    #[inline(always)]
    pub fn fits(&self, records: usize) -> bool {
        self.used + records <= CHUNK_RECORDS
    }

    pub fn pool_has_room(&self) -> bool {
        self.segment.present().is_some_and(|segment| segment.has_room(Priority::Normal))
    }

    #[inline(always)]
    pub fn now(&self) -> u64 {
        clock::ticks(self.uses_tsc)
    }

    /// The number of the next record, unique in the segment.
    #[inline(always)]
    pub fn serial(&self) -> u64 {
        self.first_serial.wrapping_add(self.used as u64)
    }

    #[cold]
    pub fn count_loss(&self, loss: Loss, count: usize) {
        let Some(segment) = self.segment.present() else { return };
        let before = segment.header().count_loss(loss, count);
        // An engine that was killed could not say that it reads no more.
        if loss == Loss::PoolFull && before % LOSSES_BETWEEN_CHECKS == 0 {
            process::check_engine();
        }
    }

    /// Moves on to an empty chunk, if the pool has one.
    pub fn advance(&mut self, priority: Priority) -> Option<()> {
        let segment = *self.segment.present()?;
        if segment.is_abandoned() {
            process::check_engine();
            return None;
        }
        let number = segment.take_chunk(self.thread, self.now(), priority)?;
        let (descriptor, chunk) = segment.chunk(number)?;
        self.first_serial = descriptor.sequence.load(Relaxed).wrapping_mul(CHUNK_RECORDS as u64);
        self.first_offset = self.seed.offset(self.first_serial);
        match self.descriptor() {
            Some(full) => full.next.store(number, Release),
            None => segment.announce(number),
        }
        (self.descriptor, self.chunk, self.used) = (descriptor, chunk, 0);
        (0..PREFETCH_RECORDS).step_by(4).for_each(|index| prefetch::<0>(chunk, index));
        Some(())
    }

    /// Writes a group of records and commits it. The caller has made room; with none, records
    /// would be corrupted, but no other memory.
    #[inline(always)]
    pub fn write(&mut self, fill: impl FnOnce(&mut Group<'_>)) {
        // SAFETY: it is null or inside the segment.
        let Some(chunk) = (unsafe { self.chunk.as_ref() }) else { return };
        let mut group = Group { chunk, used: self.used };
        fill(&mut group);
        self.used = group.used;
        // SAFETY: a stream with a chunk has its descriptor.
        unsafe { &*self.descriptor }.committed.store(self.used as u32, Release);
    }

    /// [`write`](Self::write) for one record, with no checks.
    ///
    /// # Safety
    ///
    /// The stream must have a chunk, with room for the record. `used` must be its own count, which a
    /// caller that has it in a register saves it from loading again.
    #[inline(always)]
    pub unsafe fn write_reserved<const PREFETCHES: bool>(&mut self, used: usize, words: Words) {
        let (chunk, descriptor) = (self.chunk, self.descriptor);
        // SAFETY: the caller's promise. A stream with a chunk has its descriptor.
        let (record, descriptor) = unsafe { ((*chunk).get_unchecked(used), &*descriptor) };
        record[0].store(words[0], Relaxed);
        record[1].store(words[1], Relaxed);
        if PREFETCHES {
            prefetch::<PREFETCH_RECORDS>(chunk, used);
        }
        self.used = used + 1;
        descriptor.committed.store(self.used as u32, Release);
    }
}

/// Records that are written but not yet committed.
pub(crate) struct Group<'a> {
    chunk: &'a Chunk,
    used: usize,
}

/// Claims a cache line, which the engine's core last read, while the program works.
#[inline(always)]
fn prefetch<const RECORDS_AHEAD: usize>(_chunk: *const Chunk, _index: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing and never faults, whatever the address.
    unsafe {
        std::arch::asm!(
            "prefetchw [{} + {} + {}]",
            in(reg) _chunk,
            in(reg) _index * RECORD_BYTES,
            const RECORDS_AHEAD * RECORD_BYTES,
            options(nostack, preserves_flags, readonly),
        );
    }
}

impl Group<'_> {
    #[inline(always)]
    pub fn prefetch_ahead(&self) {
        prefetch::<PREFETCH_RECORDS>(self.chunk, self.used);
    }

    #[inline(always)]
    pub fn raw(&mut self, words: Words) {
        let [first, second] = &self.chunk[self.used % CHUNK_RECORDS];
        first.store(words[0], Relaxed);
        second.store(words[1], Relaxed);
        self.used += 1;
    }

    #[inline(always)]
    pub fn context(&mut self, context: &SpanContext) {
        let [trace, span] = context.pack();
        self.raw(trace);
        self.raw(span);
    }

    #[inline(always)]
    pub fn name(&mut self, name: &Name<'_>) {
        if name.id == 0 {
            let text = clip_and_count(name.text);
            self.raw([text.len() as u64, 0]);
            self.bytes(text);
        }
    }

    #[inline(always)]
    pub fn fields(&mut self, fields: &[Field<'_>]) {
        for (key, value) in fields {
            let (kind, payload, bytes) = split(value);
            self.raw([Head::pack(tag::FIELD, kind, 0, key.id), payload]);
            self.name(key);
            self.bytes(bytes);
        }
    }

    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.used = copy_bytes(self.chunk, self.used, bytes);
        }
    }
}

/// Takes the group apart, so that the hot path can keep it in registers.
fn copy_bytes(chunk: &Chunk, used: usize, bytes: &[u8]) -> usize {
    let mut group = Group { chunk, used };
    let (whole, tail) = bytes.as_chunks::<RECORD_BYTES>();
    for record in whole {
        group.prefetch_ahead();
        let (first, second) = record.split_at(8);
        group.raw([word(first), word(second)]);
    }
    if !tail.is_empty() {
        let (first, second) = tail.split_at(tail.len().min(8));
        group.raw([word(first), word(second)]);
    }
    group.used
}

/// Up to 8 bytes, padded with zeros. Two overlapping loads beat a call of `memcpy`.
#[inline(always)]
fn word(bytes: &[u8]) -> u64 {
    let value = match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(&head), Some(&tail)) => {
            let part = |bytes| u64::from(u32::from_le_bytes(bytes));
            part(head) | part(tail) << (8 * (bytes.len() - 4))
        }
        _ => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    value.to_le()
}

#[inline(always)]
fn split<'a>(value: &Value<'a>) -> (u8, u64, &'a [u8]) {
    let sized = |kind, bytes: &'a [u8]| (kind, bytes.len() as u64, bytes);
    let list = |kind, bytes: &'a [u8]| sized(kind, clip_list_and_count(bytes));
    match *value {
        Value::Bool(flag) => (value_type::BOOL, flag.into(), &[]),
        Value::Int(number) => (value_type::INT, number as u64, &[]),
        Value::Uint(number) => (value_type::UINT, number, &[]),
        Value::Float(number) => (value_type::FLOAT, number.to_bits(), &[]),
        Value::Text(text) => sized(value_type::TEXT, clip_and_count(text)),
        Value::Ints(bytes) => list(value_type::INTS, bytes),
        Value::Uints(bytes) => list(value_type::UINTS, bytes),
        Value::Floats(bytes) => list(value_type::FLOATS, bytes),
        Value::Items(bytes) => list(value_type::ITEMS, bytes),
        Value::Absent => (value_type::NONE, 0, &[]),
    }
}

#[inline(always)]
fn byte_records(bytes: &[u8]) -> usize {
    bytes.len().min(crate::MAX_TEXT).div_ceil(RECORD_BYTES)
}

/// How many records [`Group::name`] may take.
#[inline(always)]
pub(super) fn name_records(name: &Name<'_>) -> usize {
    if name.id == 0 { 1 + byte_records(name.text) } else { 0 }
}

/// How many records [`Group::fields`] may take for one field.
#[inline(always)]
pub(super) fn field_records((key, value): &Field<'_>) -> usize {
    let bytes = match value {
        Value::Text(bytes)
        | Value::Ints(bytes)
        | Value::Uints(bytes)
        | Value::Floats(bytes)
        | Value::Items(bytes) => byte_records(bytes),
        _ => 0,
    };
    1 + name_records(key) + bytes
}
