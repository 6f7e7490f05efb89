//! Activity buffers that CUPTI 13.0 wrote on an H200 for `tests/cuda/workloads.cu`.
//!
//! A recording has a `range START END NAME` line for each of the program's ranges, a `buffer HEX`
//! line for each buffer, and `name ADDRESS SYMBOL` lines for the pointers in kernel records.

use std::collections::HashMap;
use std::ffi::CString;
use std::ops::Range;

use kernspan_cuda_sys::cupti::{self, Api, GraphTrace, Kernel, Memcpy, Memset};
use kernspan_probe::{clock, os};

use crate::c_programs::function;

pub const CUPTI: &std::ffi::CStr = c"libcupti.so.13";

pub enum Record<'a> {
    Call(&'a mut Api),
    Work { correlation: u32, start: &'a mut u64, end: &'a mut u64, name: Option<&'a mut *const i8> },
}

pub struct Recording {
    ranges: Vec<(String, Range<u64>)>,
    pub buffers: Vec<Vec<u64>>,
}

impl Recording {
    pub fn read(name: &str) -> Self {
        let text = std::fs::read_to_string(kernspan_tests::in_repository(&format!(
            "tests/e2e/recordings/{name}.txt"
        )));
        let (mut recording, mut symbols) =
            (Self { ranges: Vec::new(), buffers: Vec::new() }, HashMap::new());
        let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
        for line in text.unwrap().lines() {
            match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
                ["range", start, end, name] => recording
                    .ranges
                    .push((name.into(), start.parse().unwrap()..end.parse().unwrap())),
                ["name", address, symbol] => {
                    symbols.insert(hex(address), CString::new(symbol).unwrap().into_raw());
                }
                ["buffer", bytes] => {
                    let words = (0..bytes.len())
                        .step_by(16)
                        .map(|at| hex(&bytes[at..at + 16]).swap_bytes());
                    recording.buffers.push(words.collect());
                }
                _ => panic!("not a line of a recording: {line}"),
            }
        }
        recording.edit(|record| {
            if let Record::Work { name: Some(name), .. } = record {
                *name = symbols[&(name.addr() as u64)];
            }
        });
        recording
    }

    pub fn edit(&mut self, mut change: impl FnMut(Record<'_>)) {
        macro_rules! work {
            ($record:ident as $type:ty $(, $name:ident)?) => {{
                let work = &mut *$record.cast_mut().cast::<$type>();
                let name = None $(.or(Some(&mut work.$name)))?;
                Record::Work { correlation: work.correlation_id, start: &mut work.start, end: &mut work.end, name }
            }};
        }
        for buffer in &mut self.buffers {
            let (used, buffer, mut record) =
                (size_of_val(&buffer[..]), buffer.as_mut_ptr(), std::ptr::null());
            // SAFETY: CUPTI gives pointers to whole records in the buffer, of the kind that each says.
            unsafe {
                let next =
                    function::<cupti::ActivityGetNextRecord>(CUPTI, c"cuptiActivityGetNextRecord");
                while next(buffer.cast(), used, &mut record) == cupti::SUCCESS {
                    change(match *record {
                        cupti::ACTIVITY_KIND_CONCURRENT_KERNEL => work!(record as Kernel, name),
                        cupti::ACTIVITY_KIND_MEMCPY => work!(record as Memcpy),
                        cupti::ACTIVITY_KIND_MEMSET => work!(record as Memset),
                        cupti::ACTIVITY_KIND_GRAPH_TRACE => work!(record as GraphTrace),
                        cupti::ACTIVITY_KIND_DRIVER | cupti::ACTIVITY_KIND_RUNTIME => {
                            Record::Call(&mut *record.cast_mut().cast())
                        }
                        cupti::ACTIVITY_KIND_CUDA_EVENT | cupti::ACTIVITY_KIND_SYNCHRONIZATION => {
                            continue;
                        }
                        kind => panic!("a record of kind {kind}"),
                    });
                }
            }
        }
    }

    /// A recording has three captured launches, and no call around them. This makes the first and
    /// the last into `cudaStreamBeginCapture` and `cudaStreamEndCapture`.
    pub fn add_capture_calls(&mut self) {
        let (mut with_work, mut launch_id) = (Vec::new(), None);
        let mut replacements = [Some(315), None, Some(319)].into_iter();
        self.edit(|record| match record {
            Record::Work { correlation, name, .. } => with_work.push((correlation, name.is_some())),
            Record::Call(call) => match with_work.iter().find(|(id, _)| *id == call.correlation_id)
            {
                // The first kernel shows which function launches kernels.
                Some((_, true)) => _ = launch_id.get_or_insert(call.cbid),
                None if Some(call.cbid) == launch_id => {
                    call.cbid = replacements.next().unwrap().unwrap_or(call.cbid);
                }
                _ => {}
            },
        });
        assert_eq!(replacements.len(), 0);
    }

    /// Takes out the work for whose kind, correlation id and graph `goes` is true.
    pub fn remove_work(&mut self, mut goes: impl FnMut(u32, u32, u32) -> bool) {
        for buffer in &mut self.buffers {
            let (start, used) = (buffer.as_mut_ptr(), size_of_val(&buffer[..]));
            let (mut record, mut is_kept) = (std::ptr::null(), vec![true; buffer.len()]);
            // SAFETY: as in `edit`.
            unsafe {
                let next =
                    function::<cupti::ActivityGetNextRecord>(CUPTI, c"cuptiActivityGetNextRecord");
                while next(start.cast(), used, &mut record) == cupti::SUCCESS {
                    let ids = match *record {
                        cupti::ACTIVITY_KIND_CONCURRENT_KERNEL => {
                            let kernel = &*record.cast::<Kernel>();
                            Some((kernel.correlation_id, kernel.graph_id))
                        }
                        cupti::ACTIVITY_KIND_MEMCPY => {
                            Some(((*record.cast::<Memcpy>()).correlation_id, 0))
                        }
                        cupti::ACTIVITY_KIND_MEMSET => {
                            Some(((*record.cast::<Memset>()).correlation_id, 0))
                        }
                        _ => None,
                    };
                    let stays =
                        !ids.is_some_and(|(correlation, graph)| goes(*record, correlation, graph));
                    is_kept[(record.addr() - start.addr()) / 8..].fill(stays);
                }
            }
            let mut is_kept = is_kept.into_iter();
            buffer.retain(|_| is_kept.next().unwrap());
        }
    }

    /// Goes through the ranges again as markers, each on a new thread, and moves the records there.
    pub fn reenact(&mut self) {
        let mut moves = Vec::new();
        for (name, recorded) in &self.ranges {
            let mark = || {
                let _marker = kernspan::task!(crate::PHASES, name);
                let start = clock::monotonic_ns();
                std::thread::sleep(std::time::Duration::from_nanos(
                    recorded.end - recorded.start + 100_000,
                ));
                (recorded.clone(), os::thread_id(), start.wrapping_sub(recorded.start))
            };
            moves.push(std::thread::scope(|scope| scope.spawn(mark).join().unwrap()));
        }
        let mut shifts = HashMap::new();
        self.edit(|record| {
            if let Record::Call(call) = record {
                let (_, thread, shift) =
                    moves.iter().find(|(range, ..)| range.contains(&call.start)).unwrap();
                (call.thread_id, call.start, call.end) =
                    (*thread, call.start.wrapping_add(*shift), call.end.wrapping_add(*shift));
                shifts.insert(call.correlation_id, *shift);
            }
        });
        self.edit(|record| {
            if let Record::Work { correlation, start, end, .. } = record {
                [start, end]
                    .into_iter()
                    .for_each(|time| *time = time.wrapping_add(shifts[&correlation]));
            }
        });
    }

    /// Has CUPTI hand out the buffers at its next flush, and say that it dropped so many records.
    pub fn deliver(&self, mut dropped: usize) {
        for buffer in &self.buffers {
            // SAFETY: this is the type of `replay`, which copies the bytes.
            let replay =
                unsafe { function::<extern "C" fn(*const u64, usize, usize)>(CUPTI, c"replay") };
            replay(buffer.as_ptr(), size_of_val(&buffer[..]), std::mem::take(&mut dropped));
        }
    }
}
