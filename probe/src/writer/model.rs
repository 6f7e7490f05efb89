//! A model check of the shared-memory protocol. loom runs the real [`Stream`], [`Segment`] and
//! [`Reader`] in every order, and with every stale value, that the memory model allows.
//!
//! `LOOM_MAX_PREEMPTIONS` raises the bound on thread switches from 2.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use loom::thread;

use crate::clock::monotonic_ns;
use crate::linux::{memory, os};
use crate::reader::{Progress, Reader, Record, Run};
use crate::record::{Head, tag};
use crate::segment::{AtomicU64, Chunk, Descriptor, Header, Priority, Segment};
use crate::table::Binding;
use crate::thread_state::Stream;

/// The models use only so many records of each chunk, and words of the name table.
const USED: usize = 4;

/// Runs `model` on a fresh segment of so many chunks, once for each execution.
fn check(chunks: u32, model: fn(Segment)) {
    let file = os::memory_file(c"model", Segment::bytes(chunks) as u64).unwrap();
    // SAFETY: `fcntl` on a descriptor that we own.
    unsafe {
        libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&file), libc::F_ADD_SEALS, libc::F_SEAL_SHRINK)
    };
    let segment = Mutex::new(memory::map(&file, chunks).unwrap());
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(Some(2));
    builder.max_branches = 10_000;
    builder.check(move || {
        let segment = *segment.lock().unwrap();
        make_atomics(&segment);
        model(segment);
    });
}

/// Zeroed memory is not one of loom's atomics, so each is made in its place.
fn make_atomics(segment: &Segment) {
    fn make<T: Default>(segment: &Segment, place: *const T) {
        // SAFETY: the place is in the mapping, and no reference to it is alive.
        unsafe { segment.base().with_addr(place.addr()).cast::<T>().write(T::default()) };
    }
    make::<Header>(segment, segment.header());
    make::<[AtomicU64; USED]>(segment, segment.name_table().as_ptr().cast());
    for number in 1..=segment.chunks() {
        let (descriptor, chunk) = segment.chunk(number).unwrap();
        let (descriptor, chunk): (*const Descriptor, *const Chunk) = (descriptor, chunk);
        make(segment, descriptor);
        make::<[[AtomicU64; 2]; USED]>(segment, chunk.cast());
    }
}

/// A record as its writer knows it.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Written {
    serial: u64,
    payload: u64,
}

/// What one thread has committed and when. loom does not see the lock, so it orders nothing.
type Log = Arc<Mutex<Vec<(Written, u64)>>>;

struct Writer {
    stream: Stream,
    thread: u32,
    log: Log,
}

impl Writer {
    fn new(segment: Segment, thread: u32, log: &Log) -> Self {
        let stream = Stream::new(&Binding { segment, thread, ..Binding::OFF });
        Self { stream, thread, log: Arc::clone(log) }
    }

    /// Commits so many records as one group.
    fn write(&mut self, records: u64) {
        let first = Written {
            serial: self.stream.serial(),
            payload: u64::from(self.thread) * 100 + self.log.lock().unwrap().len() as u64,
        };
        let nth = |n| Written { serial: first.serial + n, payload: first.payload + n };
        let head = Head::pack(tag::BEGIN, 0, 1, 1);
        self.stream.write(|group| (0..records).for_each(|n| group.raw([head, nth(n).payload])));
        self.log.lock().unwrap().extend((0..records).map(|n| (nth(n), monotonic_ns())));
    }

    /// Writes one record into a new chunk, if the pool has one.
    fn write_in_new_chunk(&mut self) {
        if self.stream.advance(Priority::Normal).is_some() {
            self.write(1);
        }
    }
}

struct Engine {
    reader: Reader,
    read: BTreeMap<u32, Vec<Written>>,
    ended: Vec<u32>,
}

impl Engine {
    fn new(segment: Segment) -> Self {
        Self { reader: Reader::over(segment, 1), read: BTreeMap::new(), ended: Vec::new() }
    }

    fn count(&self, thread: u32) -> usize {
        self.read.get(&thread).map_or(0, Vec::len)
    }

    /// `on_slice` gets the ticks up to which the pass claims to be complete.
    fn pass_with(&mut self, on_slice: impl Fn(&Self, u64)) {
        let mut run = Run::default();
        self.reader.begin_pass();
        loop {
            match self.reader.advance(&mut run) {
                Progress::Run => self.take(&run),
                Progress::Watermark(ticks) => on_slice(self, ticks),
                Progress::Done => return,
            }
        }
    }

    fn pass(&mut self) {
        self.pass_with(|_, _| ());
    }

    fn take(&mut self, run: &Run) {
        assert!(!self.ended.contains(&run.thread), "records after the thread's end");
        let mut records = run.records();
        while !records.is_empty() {
            let Ok((payload, Record::Begin(beginning))) = records.record() else {
                panic!("a record was read before it was written");
            };
            let written = Written { serial: beginning.serial, payload };
            self.read.entry(run.thread).or_default().push(written);
        }
        self.ended.extend(run.is_last.then_some(run.thread));
    }

    /// Once the writers have ended: each record came once, in order, with the serial that its id is made
    /// from, and the pool has all its chunks back, each once.
    fn finish(mut self, segment: Segment, logs: &[Log]) {
        self.pass();
        let mut serials = BTreeSet::new();
        for (thread, log) in (1..).zip(logs) {
            let written: Vec<_> = log.lock().unwrap().iter().map(|(written, _)| *written).collect();
            assert_eq!(self.read.remove(&thread).unwrap_or_default(), written);
            assert_eq!(self.ended.contains(&thread), !written.is_empty());
            assert!(written.iter().all(|written| serials.insert(written.serial)));
        }
        assert_eq!((self.read.len(), self.reader.broken_chains()), (0, 0));
        let mut free: Vec<_> =
            std::iter::from_fn(|| segment.take_chunk(0, 0, Priority::Closing)).collect();
        free.sort_unstable();
        assert_eq!(free, Vec::from_iter(1..=segment.chunks()));
    }
}

/// Any moment of a pass stands for a writer that is killed there.
#[test]
fn a_pass_gives_whole_groups_and_all_that_was_committed_before_it() {
    check(2, |segment| {
        // In the product a clock tells what came before a pass.
        let (log, committed) = (Log::default(), Arc::new(AtomicU64::new(0)));
        let (its_log, its_committed) = (Arc::clone(&log), Arc::clone(&committed));
        let writer = thread::spawn(move || {
            let mut writer = Writer::new(segment, 1, &its_log);
            writer.write_in_new_chunk();
            writer.write(2);
            its_committed.store(3, Release);
            writer.write_in_new_chunk();
            its_committed.store(4, Release);
            writer.stream.close();
        });
        let mut engine = Engine::new(segment);
        let before = committed.load(Acquire) as usize;
        engine.pass_with(|engine, ticks| {
            let earlier = log.lock().unwrap()[..before].partition_point(|(_, at)| *at < ticks);
            assert!(engine.count(1) >= earlier, "a slice is not as complete as it says");
        });
        assert!(engine.count(1) >= before && engine.count(1) != 2);
        writer.join().unwrap();
        engine.finish(segment, &[log]);
    });
}

#[test]
fn a_chunk_is_reused_only_after_it_has_been_read() {
    check(2, |segment| {
        let log = Log::default();
        let mut writer = Writer::new(segment, 1, &log);
        writer.write_in_new_chunk();
        writer.write_in_new_chunk();
        let writer = thread::spawn(move || {
            writer.write_in_new_chunk();
            writer.stream.close();
        });
        let mut engine = Engine::new(segment);
        engine.pass();
        engine.pass();
        writer.join().unwrap();
        engine.finish(segment, &[log]);
    });
}

#[test]
fn threads_that_start_during_a_pass_are_all_found() {
    check(2, |segment| {
        let logs = [Log::default(), Log::default()];
        let writers = [1, 2].map(|thread| {
            let mut writer = Writer::new(segment, thread, &logs[thread as usize - 1]);
            thread::spawn(move || {
                writer.write_in_new_chunk();
                writer.stream.close();
            })
        });
        let mut engine = Engine::new(segment);
        engine.pass();
        writers.into_iter().for_each(|writer| writer.join().unwrap());
        assert!(logs.iter().all(|log| log.lock().unwrap().len() == 1));
        engine.finish(segment, &logs);
    });
}

/// While one thread is in the middle of taking the top chunk, that chunk goes and comes back.
#[test]
fn no_chunk_is_given_to_two_threads() {
    check(3, |segment| {
        let take = move || segment.take_chunk(0, 0, Priority::Closing);
        [take(), take(), take()].into_iter().flatten().for_each(|it| segment.free_chunk(it));
        let slow = thread::spawn(take);
        let [first, second] = [take(), take()].map(Option::unwrap);
        segment.free_chunk(first);
        let mut owned = vec![second];
        owned.extend(slow.join().unwrap().into_iter().chain(std::iter::from_fn(take)));
        owned.sort_unstable();
        assert_eq!(owned, [1, 2, 3]);
    });
}

#[test]
fn a_name_is_whole_and_comes_no_later_than_the_records_that_use_it() {
    check(1, |segment| {
        let writer = thread::spawn(move || {
            segment.publish_names(&[4, u64::from_ne_bytes(*b"name\0\0\0\0")], 0);
            Writer::new(segment, 1, &Log::default()).write_in_new_chunk();
        });
        let (mut engine, mut names) = (Engine::new(segment), Vec::new());
        engine.pass();
        engine.reader.new_names(|text| names.push(text.to_vec()));
        assert!(names == [b"name"] || names.is_empty() && engine.count(1) == 0, "{names:?}");
        writer.join().unwrap();
    });
}
