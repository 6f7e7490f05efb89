//! The reader: the engine's end of a segment.
//!
//! It works in *passes*. A pass copies the new records of each thread in turn, as [`Run`]s. A large
//! pass is divided into *slices*, and each slice advances a *watermark*: a time before which all
//! records have been read. The engine relies on that to match records of different threads.
//!
//! The reader trusts nothing in the segment, because a bug in the traced program may have corrupted
//! it.

mod decode;
#[cfg(all(feature = "fuzzing", not(test)))]
mod fuzz_writer;
mod listener;
mod snapshots;

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub use decode::{Key, Leaf, Malformed, Record, Records, SpanStart, Subject};
#[cfg(all(feature = "fuzzing", not(test)))]
pub use fuzz_writer::FuzzWriter;
pub use listener::Listener;
pub use snapshots::Snapshots;

pub use crate::linux::snapshot::{SIGNAL as SNAPSHOT_SIGNAL, Snapshot};

use crate::control::Control;
use crate::linux::environment::MAX_CHUNKS;
use crate::linux::memory;
use crate::linux::os::{self, GuardedFd};
use crate::linux::socket::{self, Hello};
use crate::record::Words;
use crate::resource::Source;
use crate::segment::{CHUNK_BYTES, CHUNK_RECORDS, CLOSED, NAME_TABLE_WORDS, Segment, load};
use crate::{FlushReport, Loss, MAX_TEXT, Seed, SpanContext, WIRE_VERSION};

/// How many chunks beyond those in use are kept faulted in, at most. A process that writes little
/// gets fewer, since there may be thousands of them.
const PREFAULT_CHUNKS: u32 = 64;

/// The most chunks in a slice. It bounds what the engine must buffer until the next watermark.
const SLICE_CHUNKS: u64 = 64;

/// What [`Reader::advance`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It filled the run.
    Run,
    /// The watermark has advanced: every record that was committed before these ticks, and before
    /// the pass began, has been read.
    Watermark(u64),
    /// The pass is complete.
    Done,
}

/// A copy of the next records of one thread.
#[derive(Default)]
pub struct Run {
    /// The thread's OS id.
    pub thread: u32,
    /// Whether the thread has ended after these.
    pub is_last: bool,
    first_serial: u64,
    words: Vec<Words>,
}

impl Run {
    /// A cursor at the first record.
    pub fn records(&self) -> Records<'_> {
        Records::new(&self.words, self.first_serial)
    }
}

/// How far one thread's chain of chunks has been read.
struct Cursor {
    chunk: u32,
    read: usize,
    has_entered: bool,
}

impl Cursor {
    fn at(chunk: u32) -> Self {
        Self { chunk, read: 0, has_entered: false }
    }
}

/// Reads one process's segment, in passes over all its threads.
pub struct Reader {
    segment: Segment,
    /// False if the mapping is the one that this process's own threads write to.
    owns_mapping: bool,
    pid: u32,
    pidfd: Option<GuardedFd<File>>,
    program: String,
    /// Oldest first, so that a reused thread id is seen in order.
    cursors: Vec<Cursor>,
    next_cursor: usize,
    /// The sequence number with which each chunk was last read. Links that form a loop would else give
    /// the same spans without end.
    entered: Vec<Option<u64>>,
    broken_chains: u64,
    /// Chunks taken from this sequence number on wait for the next pass.
    pass_limit: u64,
    /// The same, for the next slice.
    slice_limit: u64,
    slice_chunks: u64,
    /// When the earliest chunk that waits was taken.
    waiting_since: u64,
    name_words_read: usize,
    prefaulted: u32,
}

impl Reader {
    fn new(pid: u32, hello: &Hello, files: Vec<File>) -> io::Result<Self> {
        let mut files = files.into_iter();
        let file =
            files.next().filter(|_| hello.version == WIRE_VERSION && hello.chunks <= MAX_CHUNKS);
        let file =
            file.ok_or_else(|| io::Error::other("its greeting is not one of this version"))?;
        let owns_mapping = pid != std::process::id();
        let segment = if owns_mapping {
            memory::map(&file, hello.chunks)?
        } else {
            // One mapping for both ends lets us fault pages in for the writers.
            // SAFETY: the kernel vouches that our own probe sent this, and it never unmaps.
            unsafe { Segment::from_raw(hello.address as *mut u8, hello.chunks) }
        };
        let program = hello.program.split(|byte| *byte == 0).next().unwrap_or_default();
        let mut reader = Self::over(segment, SLICE_CHUNKS);
        (reader.owns_mapping, reader.pid) = (owns_mapping, pid);
        reader.pidfd = files.next().filter(|_| owns_mapping).map(GuardedFd::renumbered);
        reader.program = String::from_utf8_lossy(program).into_owned();
        Ok(reader)
    }

    /// Reads a segment of this process, and advances the watermark after every `slice_chunks` chunks.
    pub(crate) fn over(segment: Segment, slice_chunks: u64) -> Self {
        Self {
            segment,
            owns_mapping: false,
            pid: 0,
            pidfd: None,
            program: String::new(),
            cursors: Vec::new(),
            next_cursor: 0,
            entered: Vec::new(),
            broken_chains: 0,
            pass_limit: 0,
            slice_limit: 0,
            slice_chunks,
            waiting_since: u64::MAX,
            name_words_read: 0,
            prefaulted: 0,
        }
    }

    /// The process's id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Its parent's id when it joined, as its own PID namespace has it.
    pub fn parent_pid(&self) -> u32 {
        self.segment.header().parent_pid.load(Relaxed)
    }

    /// The name of its executable.
    pub fn program(&self) -> &str {
        &self.program
    }

    /// The size of its pool.
    pub fn pool_bytes(&self) -> usize {
        self.segment.chunks() as usize * CHUNK_BYTES
    }

    /// What its span ids derive from.
    pub fn seed(&self) -> Seed {
        self.segment.seed()
    }

    /// The context that it found in `TRACEPARENT`.
    pub fn inherited(&self) -> Option<SpanContext> {
        SpanContext::unpack(self.segment.header().inherited.each_ref().map(load)).valid()
    }

    /// Whether its ticks are the TSC's rather than nanoseconds.
    pub fn uses_tsc(&self) -> bool {
        self.segment.header().uses_tsc.load(Relaxed) != 0
    }

    /// Whether device records may come. Ask after [`advance`](Self::advance), for that run.
    pub fn devices_active(&self) -> bool {
        self.segment.header().devices_active.load(Acquire) != 0
    }

    /// For each [`Source`], the id of the name that holds its resource attributes, or zero.
    pub fn resource(&self) -> [u32; Source::COUNT] {
        self.segment.header().resource.each_ref().map(|name| name.load(Acquire))
    }

    /// Its switches: pause, and domains.
    pub fn control(&self) -> &Control {
        &self.segment.header().control
    }

    /// The means to sample its running threads without perf.
    pub fn snapshots(&self) -> Option<Snapshots> {
        if self.owns_mapping { Snapshots::of(&self.segment) } else { Snapshots::of_this_process() }
    }

    /// How often it has met this loss.
    pub fn losses(&self, loss: Loss) -> u64 {
        self.segment.header().losses[loss as usize].load(Relaxed)
    }

    /// Whether it may still write.
    pub fn is_alive(&self) -> bool {
        if !self.owns_mapping {
            return true;
        }
        match self.pidfd.as_ref().and_then(GuardedFd::get) {
            Some(pidfd) => !socket::is_readable(pidfd),
            None => os::exists(self.pid),
        }
    }

    /// How many threads' chains of chunks have been found overwritten, and were given up.
    pub fn broken_chains(&self) -> u64 {
        self.broken_chains
    }

    /// Starts a pass, which will read at least all that was committed before this call.
    pub fn begin_pass(&mut self) {
        let header = self.segment.header();
        let chunks = self.segment.chunks() as usize;
        let known = self.cursors.len();
        let mut chunk = header.announced.swap(0, Acquire);
        while let Some((descriptor, _)) =
            self.segment.chunk(chunk).filter(|_| self.cursors.len() < chunks)
        {
            self.cursors.push(Cursor::at(chunk));
            chunk = descriptor.link.load(Relaxed);
        }
        self.cursors[known..].reverse();
        self.pass_limit = header.sequence.load(Acquire);
        self.slice_limit = self.slice_limit.max(self.pass_limit.saturating_sub(chunks as u64));
        let touched = header.touched.load(Relaxed);
        let wanted = touched.saturating_add(touched.saturating_mul(4).clamp(4, PREFAULT_CHUNKS));
        self.begin_slice();

        if wanted > self.prefaulted {
            memory::prefault(&self.segment, self.prefaulted.max(touched)..wanted);
            self.prefaulted = wanted;
        }
    }

    fn begin_slice(&mut self) {
        self.slice_limit = self.slice_limit.saturating_add(self.slice_chunks).min(self.pass_limit);
        self.waiting_since = u64::MAX;
        self.next_cursor = 0;
        self.cursors.retain(|cursor| cursor.chunk != CLOSED);
    }

    /// Reads the next run of the pass.
    pub fn advance(&mut self, run: &mut Run) -> Progress {
        if self.next_run(run) {
            return Progress::Run;
        }
        if self.slice_limit == self.pass_limit {
            return Progress::Done;
        }
        let complete = Progress::Watermark(self.waiting_since);
        self.begin_slice();
        complete
    }

    fn next_run(&mut self, run: &mut Run) -> bool {
        while let Some(cursor) = self.cursors.get_mut(self.next_cursor) {
            let Some((descriptor, records)) = self.segment.chunk(cursor.chunk) else {
                self.broken_chains += u64::from(cursor.chunk != CLOSED);
                cursor.chunk = CLOSED;
                self.next_cursor += 1;
                continue;
            };
            let sequence = descriptor.sequence.load(Relaxed);
            if sequence >= self.slice_limit {
                self.waiting_since = self.waiting_since.min(descriptor.taken_at.load(Relaxed));
                self.next_cursor += 1;
                continue;
            }
            if !std::mem::replace(&mut cursor.has_entered, true) {
                let index = cursor.chunk as usize;
                self.entered.resize(self.entered.len().max(index + 1), None);
                if self.entered[index] >= Some(sequence) {
                    cursor.chunk = 0;
                    continue;
                }
                self.entered[index] = Some(sequence);
            }
            // In this order: once `next` is set, `committed` is final.
            let next = descriptor.next.load(Acquire);
            let committed =
                (descriptor.committed.load(Acquire) as usize).clamp(cursor.read, CHUNK_RECORDS);
            run.thread = descriptor.thread.load(Relaxed);
            run.is_last = next == CLOSED;
            run.first_serial =
                sequence.wrapping_mul(CHUNK_RECORDS as u64).wrapping_add(cursor.read as u64);
            run.words.clear();
            run.words.extend(
                records[cursor.read..committed]
                    .iter()
                    .map(|[a, b]| [a.load(Relaxed), b.load(Relaxed)]),
            );
            if next == 0 {
                cursor.read = committed;
                self.next_cursor += 1;
            } else {
                self.segment.free_chunk(cursor.chunk);
                *cursor = Cursor::at(next);
            }
            if run.is_last || !run.words.is_empty() {
                return true;
            }
        }
        false
    }

    /// Returns the names added since the last call. Ids count them from 1.
    pub fn new_names(&mut self, mut take: impl FnMut(&[u8])) {
        let published = self.segment.header().name_words.load(Acquire) as usize;
        let table = &self.segment.name_table()[..published.min(NAME_TABLE_WORDS)];
        let mut text = Vec::new();
        while let Some((len, rest)) = table.get(self.name_words_read..).and_then(<[_]>::split_first)
        {
            let len = len.load(Relaxed).min(MAX_TEXT as u64) as usize;
            text.clear();
            text.extend(
                rest.iter().take(len.div_ceil(8)).flat_map(|word| word.load(Relaxed).to_ne_bytes()),
            );
            text.truncate(len);
            take(&text);
            self.name_words_read += 1 + len.div_ceil(8);
        }
    }

    /// The process's latest request for a flush, if it has not been answered.
    pub fn flush_request(&self) -> Option<u32> {
        let header = self.segment.header();
        let request = header.flush_requested.load(Acquire);
        (request != header.flush_answered.load(Relaxed)).then_some(request)
    }

    /// Answers [`flush_request`](Self::flush_request).
    pub fn answer_flush(&self, request: u32, report: &FlushReport) {
        let header = self.segment.header();
        header.exported.store(report.exported, Relaxed);
        header.folded.store(report.folded, Relaxed);
        for (shared, count) in header.dropped.iter().zip(report.dropped) {
            shared.store(count, Relaxed);
        }
        header.flush_answered.store(request, Release);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // The writer's mapping, or a forked child's copy of it, would keep the pages.
        memory::abandon(&self.segment);
        if self.owns_mapping {
            // SAFETY: the mapping is ours alone, and nothing borrowed from it outlives `self`.
            unsafe { memory::unmap(&self.segment) };
        }
    }
}
