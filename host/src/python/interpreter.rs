//! The threads of an interpreter, their calls, and the GIL.

use std::iter;

use super::code::Objects;
use super::layout::{Landmarks, Layout, THREAD_NEXT};
use crate::frame::{Frame, MAX_FRAMES};
use crate::memory::{self, Memory, word};

const MAX_THREADS: usize = 4096;
const GIL_HOLDER: usize = 8;
const GIL_LOCKED: usize = 16;
/// The GIL ends with two condition variables, each with a mutex.
const GIL_FUTEXES: u64 = 32;
const GIL_FUTEX_BYTES: usize =
    2 * (size_of::<libc::pthread_cond_t>() + size_of::<libc::pthread_mutex_t>());
/// Frames with this owner or a higher one only mark an entry from C.
const OWNED_BY_INTERPRETER: u8 = 3;

/// The main interpreter of a traced process.
pub struct Interpreter {
    memory: Memory,
    layout: Layout,
    landmarks: Landmarks,
}

/// A Python frame as the interpreter has it.
#[derive(PartialEq)]
pub(crate) struct Call {
    code: u64,
    instruction: u64,
}

impl Interpreter {
    /// `address` is what [`locate`](super::locate()) gave in that process, or before it was forked.
    pub fn attach(pid: u32, address: u64) -> Option<Self> {
        Self::of(Memory::open(pid)?, address)
    }

    pub(crate) fn of(memory: Memory, address: u64) -> Option<Self> {
        let landmarks = Landmarks::parse(memory.words(address, 8).try_into().ok()?)?;
        Some(Self { memory, layout: Layout::of(landmarks.minor_version)?, landmarks })
    }

    /// Whether a thread that sleeps on this futex waits for the GIL.
    pub fn is_gil(&self, futex_address: u64) -> bool {
        let first = self.landmarks.gil.wrapping_add(GIL_FUTEXES);
        futex_address.wrapping_sub(first) < GIL_FUTEX_BYTES as u64
    }

    /// The kernel's id of the thread that holds the GIL. `None` if it is free.
    pub fn gil_holder(&self) -> Option<u32> {
        let gil = self.memory.bytes(self.landmarks.gil, GIL_LOCKED + 4);
        let holder = word(&gil, GIL_HOLDER).filter(|_| memory::int(&gil, GIL_LOCKED) == Some(1))?;
        self.tid(&self.thread_state(holder)?)
    }

    /// An address in the binary that has the interpreter's code.
    pub(crate) fn address(&self) -> u64 {
        self.landmarks.code_type
    }

    /// A thread's calls, innermost first. It may be changing them, so they are read in one go.
    pub(crate) fn calls(&self, tid: u32) -> Vec<Call> {
        let first =
            self.memory.word(self.landmarks.threads, 0).and_then(|it| self.thread_state(it));
        let threads = iter::successors(first, |state| self.thread_state(word(state, THREAD_NEXT)?));
        // The state of a thread that has not started yet may have its parent's id, but no frame.
        let mut own = threads.take(MAX_THREADS).filter(|state| self.tid(state) == Some(tid));
        let layout = &self.layout;
        let read = |address: u64| (address != 0).then(|| self.memory.bytes(address, 104));
        let innermost = own.find_map(|state| {
            let address = word(&state, layout.thread_frame)?;
            read(layout.cframe_frame.map_or(Some(address), |at| self.memory.word(address, at))?)
        });
        let call = |frame: Vec<u8>| {
            let owner = layout.frame_owner.map_or(Some(&0), |at| frame.get(at))?;
            // Since 3.14 the low bits of a reference are tags.
            let code = word(&frame, layout.frame_code)? & !3;
            let instruction = word(&frame, layout.frame_instruction)?;
            (*owner < OWNED_BY_INTERPRETER).then_some(Call { code, instruction })
        };
        let frames = iter::successors(innermost, |frame| read(word(frame, layout.frame_previous)?));
        frames.take(2 * MAX_FRAMES).filter_map(call).take(MAX_FRAMES).collect()
    }

    /// Leaves out the inner calls if their objects are gone, because the thread has moved on.
    pub(crate) fn frames(&self, calls: &[Call]) -> Vec<Frame> {
        let Self { memory, layout, landmarks } = self;
        let objects = Objects { memory, layout, landmarks };
        let inwards =
            calls.iter().rev().map_while(|call| objects.frame(call.code, call.instruction));
        let mut frames: Vec<_> = inwards.collect();
        frames.reverse();
        frames
    }

    fn thread_state(&self, address: u64) -> Option<Vec<u8>> {
        (address != 0).then(|| self.memory.bytes(address, self.layout.thread_pthread + 8))
    }

    /// From the C library, since 3.10 does not keep it, and later versions not always over a fork.
    fn tid(&self, state: &[u8]) -> Option<u32> {
        let pthread = word(state, self.layout.thread_pthread)?;
        let tid = self.memory.word(pthread, self.landmarks.tid_offset as usize)? as i32;
        (tid > 0).then_some(tid as u32)
    }
}
