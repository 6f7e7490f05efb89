//! The program dies, or the launcher does.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt, parent_id};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use kernspan::{span, task};
use kernspan_tests::{Outcome, Program, in_repository};

use super::{assert_no_orphan, flush, launch, mib, scaled, send, wait_until};
use crate::processes::forked;
use crate::{OPS, PHASES, with_launcher_stopped};

const WRITERS: usize = 2;
/// The ways to die, and the status of both the program and the launcher after each.
const WAYS: [(&str, i32); 5] =
    [("_exit", 9 << 8), ("abort", 6), ("SIGSEGV", 11), ("SIGKILL", 9), ("exec", 0)];

fn die(way: &str) {
    // SAFETY: each call ends the process, as is meant.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        match way {
            "_exit" => libc::_exit(9),
            "abort" => libc::abort(),
            "SIGSEGV" => std::ptr::dangling_mut::<u8>().write_volatile(1),
            "SIGKILL" => send(std::process::id(), libc::SIGKILL),
            _ => panic!("{}", Command::new("true").exec()),
        }
    }
}

/// Counts in a file, so that they outlive the process: how many requests each thread has finished.
fn shared_counts() -> &'static [AtomicU64; WRITERS] {
    let file = File::options().read(true).write(true).open("finished").unwrap();
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the file has the size of the counts, and the mapping is never undone.
    unsafe {
        &*libc::mmap(
            std::ptr::null_mut(),
            8 * WRITERS,
            access,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            0,
        )
        .cast()
    }
}

fn write_requests(writer: usize, finished: &AtomicU64) {
    for number in 0u64.. {
        let (text, id) = ("x".repeat(number as usize % 300), 4 * (number * 2 + writer as u64));
        {
            let _request = task!(PHASES, "request", id = id);
            drop(task!(OPS, "op", id = id + 1, text));
            let step = span!(OPS, "step", id = id + 2);
            let _entered = step.enter();
            drop(task!(OPS, format!("name {number}"), id = id + 3));
        }
        finished.store(number + 1, Ordering::SeqCst);
        // However late the death comes, the pool does not fill.
        if number > 300 {
            std::thread::sleep(Duration::from_micros(number * number / 2_000));
        }
    }
}

/// Gives how many spans had been finished.
fn assert_all_finished_spans_arrived(program: &Program, outcome: &Outcome) -> u64 {
    let trace = outcome.trace_so_far();
    assert_no_orphan(&trace);
    let whole = trace.spans.iter().filter(|span| span.attributes["kernspan.unfinished"].is_null());
    let ids: BTreeSet<_> = whole.map(|span| span.attributes["id"].as_u64().unwrap()).collect();
    let counts = fs::read(program.folder().join("finished")).unwrap();
    let counts = counts.as_chunks().0.iter().map(|bytes| u64::from_ne_bytes(*bytes));
    let requests =
        (0..).zip(counts).flat_map(|(writer, count)| (0..count).map(move |it| it * 2 + writer));
    let finished: Vec<_> = requests.flat_map(|request| 4 * request..4 * request + 4).collect();
    assert_eq!(finished.iter().find(|id| !ids.contains(id)), None, "{}", outcome.stderr);
    assert!(
        !outcome.stderr.contains("overwritten") && !outcome.stderr.contains("lost"),
        "{}",
        outcome.stderr
    );
    finished.len() as u64
}

#[test]
fn no_finished_span_is_lost_to_a_death_at_any_moment() {
    let program = Program::new(|| {
        let variable = |name| std::env::var(name).unwrap();
        let delay = Duration::from_micros(variable("DELAY_US").parse().unwrap());
        for (writer, finished) in shared_counts().iter().enumerate() {
            std::thread::spawn(move || write_requests(writer, finished));
        }
        std::thread::sleep(delay);
        die(&variable("WAY"));
        std::thread::park();
    });
    let (mut random, mut spans, kills) = (fastrand::Rng::with_seed(1), 0, scaled(40, 1_000));
    for (way, status) in WAYS.into_iter().cycle().take(kills as usize) {
        // From the middle of the first marker's greeting, to after several passes of the engine.
        let delay_us = 50.0 * 1_000f64.powf(random.f64());
        fs::write(program.folder().join("finished"), [0; 8 * WRITERS]).unwrap();
        let program = program.clone().env("WAY", way).env("DELAY_US", format!("{delay_us:.0}"));
        let outcome = launch(&program, &[]);
        assert_eq!(outcome.status.into_raw(), status, "{way}: {}", outcome.stderr);
        spans += assert_all_finished_spans_arrived(&program, &outcome);
    }
    assert!(spans > 0);
    println!("{kills} deaths, and all {spans} finished spans arrived");
}

#[test]
fn when_the_launcher_is_killed_the_program_goes_on_and_gets_its_memory_back() {
    let program = Program::new(|| {
        let (launcher, _open) = (parent_id(), task!(PHASES, "open"));
        flush();
        send(launcher, libc::SIGKILL);
        wait_until("the launcher is gone", || !fs::exists(format!("/proc/{launcher}")).unwrap());
        let text = "x".repeat(4_000);
        (0..10_000).for_each(|_| drop(task!(OPS, "unread", text)));
        assert!(mib(std::process::id(), "RssShmem") < 4);
        forked(|| drop(task!(OPS, "in a child")));
        let child = Command::new("true").output().unwrap();
        assert!(child.status.success() && child.stderr.is_empty());
        println!("finished=yes");
    });
    // As any parent but this test would, the shell reaps the launcher at once.
    let outcome =
        launch(&program.env("KERNSPAN_POOL_MIB", "16"), &["sh", "-c", r#""$@"; :"#, "sh"]);
    assert_eq!(outcome.said_once("has outlived the engine").printed("finished"), "yes");
}

#[test]
fn a_stopped_launcher_holds_up_no_thread_fork_or_exit_and_catches_up() {
    let program = Program::new(|| {
        with_launcher_stopped(|| {
            let _request = task!(PHASES, "request");
            for _ in 0..20 {
                std::thread::spawn(|| drop(task!(OPS, "in a thread"))).join().unwrap();
                forked(|| {
                    drop(task!(OPS, "in a child"));
                    std::process::exit(0);
                });
            }
        });
    });
    launch(&program, &[]).succeeded().said_once("41 of 41 spans exported");
}

#[test]
fn a_probe_of_another_wire_version_is_told_turned_away_and_unharmed() {
    let program = Program::external(["./other-version"]);
    let folder = program.folder();
    let mut copy = Command::new("cp");
    assert!(copy.arg("-r").arg(in_repository("probe/src")).arg(folder).status().unwrap().success());
    let source = fs::read_to_string(folder.join("src/lib.rs")).unwrap();
    let source = source.replace("WIRE_VERSION: u32 = ", "WIRE_VERSION: u32 = 1 + ");
    fs::write(folder.join("src/lib.rs"), source).unwrap();
    fs::copy(crate::c_programs::program("other_version.rs"), folder.join("src/main.rs")).unwrap();
    let manifest = "[package]\nname = 'other-version'\nedition = '2024'\n\
                    [lib]\nname = 'kernspan_probe'\n[dependencies]\nlibc = '0.2'\n";
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::copy(in_repository("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    let built =
        cargo.args(["build", "--offline", "--target-dir=."]).current_dir(folder).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    fs::rename(folder.join("debug/other-version"), folder.join("other-version")).unwrap();

    let outcome = launch(&program, &[]);
    assert_eq!(outcome.succeeded().printed("joined"), "false");
    outcome
        .said_once("versions that cannot talk to each other")
        .said_once("a process is not traced: its greeting is not one of this version")
        .said_once("0 of 0 spans exported; processes that were not traced: 1");
}
