//! What is read from the kernel, and from a traced process's memory and binaries.

use std::path::Component;

use kernspan_host::{Frame, Sample, Schedule, fuzzing};
use kernspan_model::keys;
use kernspan_probe::reader::Snapshot;

use crate::consumers::file_of;
use crate::dice::Dice;

const MAX_FRAMES: usize = 48;
const MAX_NAME: usize = 512;

/// The input is each of the kernel's text files at once, and a perf ring. Gives which parsers took it.
pub fn kernel(input: &[u8]) -> Vec<&'static str> {
    let text = String::from_utf8_lossy(input);
    let (name, is_call, throttled) = fuzzing::thread_files(&text);
    let paths = fuzzing::mappings(&text);
    assert!(name.iter().chain(&paths).all(|it| text.contains(it)));

    let cgroup = fuzzing::cgroup(&text, &text);
    let mut parts = cgroup.iter().flat_map(|[_, own]| own.components());
    assert!(parts.all(|part| matches!(part, Component::Normal(_))));

    let attributes = kernspan_engine::container_attributes(&text);
    let id = attributes.iter().find(|(key, _)| *key == keys::CONTAINER_ID).map(|(_, id)| id);
    assert!(id.is_none_or(|id| id.len() == 64 && id.bytes().all(|it| it.is_ascii_hexdigit())));

    let found = [
        ("stat", name.is_some()),
        ("syscall", is_call),
        ("cpu.stat", throttled.is_some()),
        ("maps", !paths.is_empty()),
        ("cgroup", cgroup.is_some()),
        ("container", id.is_some()),
        ("switches", switches(input)),
    ];
    found.into_iter().filter_map(|(parser, has_found)| has_found.then_some(parser)).collect()
}

/// Any counters and records give windows that are in order, and whose parts fit in them.
fn switches(input: &[u8]) -> bool {
    let (mut dice, mut schedule, mut sample) =
        (Dice(input), Schedule::default(), Sample::default());
    let mut has_any = false;
    while !dice.is_empty() {
        for counter in [&mut sample.ns, &mut sample.cpu_ns, &mut sample.wait_ns, &mut sample.faults]
        {
            *counter += u64::from(dice.byte()) << 16;
        }
        sample.is_runnable = dice.below(2) == 0;
        let (start, records) = (u32::from(dice.byte()) * 4, dice.text());
        (sample.switches, _) = fuzzing::switches(start, records);
        assert!(sample.switches.len() <= records.len() / 8);
        has_any |= !sample.switches.is_empty();
        schedule.add(sample.clone());
    }
    let mut end = 0;
    for window in &schedule.windows {
        assert!(end <= window.time.0 && window.fault_ns <= window.cpu_ns(), "{window:?}");
        end = window.time.1;
    }
    has_any
}

/// The input is all the memory of a Python process.
pub fn python(input: &[u8]) -> Vec<Frame> {
    let frames = fuzzing::python_stack(file_of(input)).unwrap_or_default();
    assert_is_bounded(&frames);
    frames
}

/// The input is a binary. Its last 128 bytes are also two registers and a stack, in words of 16 bits.
pub fn elf(input: &[u8]) -> Vec<Frame> {
    let Some(end) = input.last_chunk::<128>() else { return Vec::new() };
    let words = Vec::from_iter(end.as_chunks().0.iter().map(|it| u16::from_le_bytes(*it).into()));
    let (pc, bp, stack) = (words[0], Some(words[1]).filter(|bp| *bp != 0), words[2..].to_vec());
    let snapshot = Snapshot { ns: 0, pc, sp: 0x8000, bp, lr: bp, stack };
    let calls = fuzzing::native_stack(file_of(input), &snapshot).unwrap_or_default();
    assert!(calls.len() <= MAX_FRAMES);
    calls.iter().for_each(|frames| assert_is_bounded(frames));
    calls.concat()
}

fn assert_is_bounded(frames: &[Frame]) {
    assert!(frames.len() <= MAX_FRAMES);
    assert!(frames.iter().all(|frame| frame.function.chars().count() <= MAX_NAME));
}
