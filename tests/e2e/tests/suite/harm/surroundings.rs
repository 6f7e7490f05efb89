//! Descriptors, disks and clocks that are not as one would wish.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::{Duration, SystemTime};

use kernspan::task;
use kernspan_tests::{Program, Receiver};

use super::{FILE, flush, in_namespaces, launch};
use crate::c_programs::{self, compile_library, function};
use crate::processes::forked;
use crate::{OPS, PHASES, in_session};

const SECOND_NS: u64 = 1_000_000_000;

fn close(descriptors: std::ops::RangeInclusive<u32>) {
    // SAFETY: the test is of a program that does this to its libraries.
    unsafe { libc::syscall(libc::SYS_close_range, *descriptors.start(), *descriptors.end(), 0) };
}

#[test]
fn a_program_that_closes_all_descriptors_keeps_its_files_and_its_spans() {
    let program = Program::new(|| {
        // With tokio's signals compiled in, as here, all runtimes share a pipe that must stay open.
        let _runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let first_free = File::open("/dev/null").unwrap().as_raw_fd() as u32;
        let session = kernspan::init().unwrap();
        drop(task!(OPS, "before"));
        flush();
        close(first_free..=u32::MAX);
        // These get the numbers that were ours.
        let files: Vec<_> = (0..64).map(|n| File::create(format!("own-{n}")).unwrap()).collect();
        drop(task!(OPS, "after"));
        flush();
        forked(|| {
            drop(task!(OPS, "child"));
            files.iter().for_each(|mut file| file.write_all(b"its ").unwrap());
        });
        assert_eq!(session.shutdown().dropped, 0);
        for (n, mut file) in files.iter().enumerate() {
            file.write_all(b"own").unwrap();
            assert_eq!(fs::read_to_string(format!("own-{n}")).unwrap(), "its own");
        }
    });
    for run in [Program::run_alone, Program::run_launched] {
        let receiver = Receiver::start();
        let program = program.clone().env("KERNSPAN_SHUTDOWN_TIMEOUT", "2m");
        let outcome = run(&program.env("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url()));
        assert_eq!(
            [outcome.trace().shape(), receiver.trace().shape()],
            ["before, after, child"; 2]
        );
    }
}

#[test]
fn a_daemon_with_no_descriptor_at_all_is_traced() {
    let program = Program::new(|| {
        let _start = task!(PHASES, "start");
        forked(|| {
            // SAFETY: the call takes no pointers.
            unsafe { libc::setsid() };
            close(0..=u32::MAX);
            drop(task!(OPS, "daemon"));
            assert_eq!(File::open("/dev/null").unwrap().as_raw_fd(), 0);
        });
    });
    assert_eq!(launch(&program, &[]).trace().shape(), "start(daemon)");
}

#[test]
fn a_closed_broken_or_full_stderr_costs_only_the_messages() {
    let program = Program::new(|| {
        let (reader, writer) = std::io::pipe().unwrap();
        let state = std::env::var("STDERR").unwrap();
        // SAFETY: the calls are on the test's own descriptors, and the buffer has that length.
        unsafe {
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            libc::dup2(writer.as_raw_fd(), 2);
            let room = libc::fcntl(2, libc::F_GETPIPE_SZ) as usize;
            libc::write(2, vec![0u8; room].as_ptr().cast(), if state == "full" { room } else { 0 });
        }
        let _reader = (state != "broken").then_some(reader);
        if state == "closed" {
            close(2..=2);
        }
        let session = kernspan::init().unwrap();
        let too_deep: Vec<_> = (0..201).map(|_| task!(OPS, "level")).collect();
        too_deep.into_iter().rev().for_each(drop);
        assert_eq!(session.shutdown().dropped, 1);
    });
    for state in ["closed", "broken", "full"] {
        assert_eq!(program.clone().env("STDERR", state).run_alone().trace().spans.len(), 200);
    }
}

#[test]
fn a_launcher_whose_stderr_is_broken_gives_the_trace_and_the_status() {
    let program = Program::new(|| {
        drop(task!(OPS, "op"));
        std::process::exit(7);
    });
    let (_, unread) = std::io::pipe().unwrap();
    let outcome = program.finish(program.launcher(&[], &["-o", FILE]).stderr(unread), FILE);
    assert_eq!((outcome.status.code(), outcome.trace_so_far().shape().as_str()), (Some(7), "op"));
}

#[test]
fn a_full_disk_costs_only_the_spans_of_that_time_and_dev_shm_is_not_needed() {
    let program = Program::new(|| {
        let text = "x".repeat(4_000);
        let mark = |name| {
            (0..20).for_each(|_| drop(task!(OPS, name, text)));
            flush();
        };
        mark("no room");
        fs::remove_file("disk/filler").unwrap();
        mark("room");
        fs::copy("disk/t.otlp", FILE).unwrap();
    });
    // A little is left, so that a write stops halfway. The library cannot be unpacked there either.
    let prepare =
        "mkdir disk; mount -t tmpfs -o size=256k none disk; head -c 245760 /dev/zero > disk/filler
                   mount -t tmpfs -o size=4k none /dev/shm; head -c 4096 /dev/zero > /dev/shm/filler
                   export XDG_CACHE_HOME=$PWD/disk TMPDIR=$PWD/disk";
    let Some(wrapper) = in_namespaces(&[], prepare) else { return };
    let mut command = program.launcher(&wrapper, &["--no-report", "-o", "disk/t.otlp"]);
    let outcome = program.finish(&mut command, FILE);
    let trace = outcome.said_once("cannot export to disk/t.otlp: No space left").trace();
    assert_eq!(trace.named("room").count(), 20);
    outcome.said_once(&format!(
        "{} of 40 spans exported; {} lost",
        trace.spans.len(),
        40 - trace.spans.len()
    ));
}

#[test]
fn a_step_of_the_wall_clock_moves_later_spans_and_changes_no_length() {
    let program = in_session(|| {
        // SAFETY: the function has this type.
        let step = unsafe { function::<extern "C" fn(i64)>(c"./clock.so", c"step_clock") };
        for (name, seconds) in [("back", -86_400), ("forth", 3 * 86_400)] {
            let _across = task!(PHASES, name);
            step(seconds);
        }
        drop(task!(OPS, "after"));
    });
    compile_library(&[c_programs::program("stepping_clock.c")], &program.folder().join("clock.so"));
    let trace = program.env("LD_PRELOAD", "./clock.so").run_alone().trace();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as f64;
    for (name, days) in [("back", 0.0), ("forth", -1.0), ("after", 2.0)] {
        let span = trace.one(name);
        assert_eq!(((span.start as f64 - now) / 86_400e9).round(), days, "{name}");
        assert!((1..600 * SECOND_NS).contains(&(span.end - span.start)), "{span:?}");
    }
}

#[test]
fn where_the_kernel_distrusts_the_tsc_markers_use_its_clock() {
    let program = in_session(|| {
        assert!(!kernspan_probe::clock::tsc_is_reliable());
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
        println!("from={}", now());
        {
            let _request = task!(PHASES, "request");
            let _op = task!(OPS, "op");
            std::thread::sleep(Duration::from_millis(30));
        }
        println!("to={}", now());
    });
    let prepare = "sources=/sys/devices/system/clocksource; mount -t tmpfs none $sources
                   mkdir $sources/clocksource0; echo hpet > $sources/clocksource0/current_clocksource";
    let Some(wrapper) = in_namespaces(&[], prepare) else { return };
    let outcome = launch(&program, &wrapper);
    let trace = outcome.trace();
    let [from, to] = ["from", "to"].map(|key| outcome.printed(key).parse::<u64>().unwrap());
    let op = trace.one("op");
    assert_eq!(trace.shape(), "request(op)");
    assert!(
        from < op.start + 1_000_000
            && op.start + 30_000_000 <= op.end + 100_000
            && op.end < to + 1_000_000
    );
}
