//! A program that scribbles on its segment.

use std::ops::Range;

use kernspan::task;
use kernspan_tests::Program;

use super::{flush, launch, scaled};
use crate::processes::forked;
use crate::{OPS, with_launcher_stopped};

/// The addresses of the segment that this process maps and `other` is not.
fn segment(other: &Range<usize>) -> Range<usize> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let range = |line: &str| {
        let mut ends = line.split(['-', ' ']).map(|end| usize::from_str_radix(end, 16).unwrap());
        ends.next().unwrap()..ends.next().unwrap()
    };
    maps.lines()
        .filter(|line| line.contains("memfd:kernspan "))
        .map(range)
        .find(|it| it != other)
        .unwrap()
}

fn overwrite(address: usize, word: u64) {
    // SAFETY: callers stay inside the segment, which is writable and holds only atomics.
    unsafe { (address as *mut u64).write_volatile(word) };
}

#[test]
fn garbage_in_a_segment_harms_neither_its_writer_nor_the_launcher_nor_other_processes() {
    let program = Program::new(|| {
        drop(task!(OPS, "before"));
        let inherited = segment(&(0..0));
        for seed in 0..scaled(12, 300) {
            forked(|| {
                let mark =
                    || (0..2_000).for_each(|_| drop(task!(OPS, "doomed", text = "some text")));
                mark();
                let (mut random, segment) = (fastrand::Rng::with_seed(seed), segment(&inherited));
                // Small numbers pass more of the reader's checks, and few faults let it get further.
                let mask = [u64::MAX, 0x1f_0000_001f, 0x3_0000_0003][seed as usize % 3];
                let one_in = [1, 8, 64, 512][seed as usize % 4];
                // The header, and the chunks with their descriptors; the name table is between them.
                let parts = [
                    segment.start..segment.start + (68 << 10),
                    segment.end - (1028 << 10)..segment.end,
                ];
                for address in parts.into_iter().flat_map(|part| part.step_by(8)) {
                    if random.u32(..one_in) == 0 {
                        overwrite(address, random.u64(..) & mask);
                    }
                }
                mark();
            });
        }
        drop(task!(OPS, "after"));
    });
    let outcome =
        program.env("KERNSPAN_POOL_MIB", "1").env("KERNSPAN_SHUTDOWN_TIMEOUT", "2m").run_launched();
    outcome.succeeded().said_once("stretches of overwritten shared memory");
    assert!(!outcome.stderr.contains("panicked"), "{}", outcome.stderr);
    let text = outcome.text();
    assert!(text.contains(r#""name":"before""#) && text.contains(r#""name":"after""#));
}

#[test]
fn chunks_that_are_linked_in_a_loop_are_read_once() {
    const CHUNKS: usize = 4096;
    const DESCRIPTOR_BYTES: usize = 64;
    let program = Program::new(|| {
        with_launcher_stopped(|| {
            (0..10).for_each(|_| drop(task!(OPS, "op")));
            // The first chunk's count of records, and the number of the next chunk.
            let word = segment(&(0..0)).end - CHUNKS * DESCRIPTOR_BYTES;
            // SAFETY: as for `overwrite`.
            let records = unsafe { (word as *const u32).read_volatile() };
            overwrite(word, 1 << 32 | u64::from(records));
        });
        flush();
    });
    let summary = "10 of 10 spans exported; stretches of overwritten shared memory: 1";
    launch(&program, &[]).succeeded().said_once(summary);
}
