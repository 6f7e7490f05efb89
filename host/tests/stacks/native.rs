use std::fs;
use std::process::Command;

use kernspan_host::{Frame, StackReader, Symbolizer, perf};
use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::reader::{Listener, Reader};

use crate::support::{ERRNO, KILL, Subject, eventually, example, frame_at, stack_in, without_perf};
use crate::work;

struct Launched {
    subject: Subject,
    engine: Reader,
    stacks: StackReader,
    tid: u32,
}

fn launch_with(job: &str, stalls: &str) -> Launched {
    let mut listener = Listener::bind().unwrap();
    let mut command = Command::new(example("stack_subject"));
    let mut subject =
        Subject::start(command.args([listener.address(), job]).env("KERNSPAN_STALLS", stalls));
    let engine = eventually(|| listener.accept().pop()).unwrap();
    let mut stacks = StackReader::new(engine.pid());
    stacks.set_snapshots(engine.snapshots().unwrap());
    Launched { tid: subject.numbers::<1>()[0] as u32, subject, engine, stacks }
}

fn launch(job: &str) -> Launched {
    launch_with(job, "")
}

impl Launched {
    fn stack_in(&mut self, function: &str) -> Vec<Frame> {
        stack_in(&mut self.stacks, self.tid, None, function)
    }

    fn threads(&self) -> usize {
        fs::read_dir(format!("/proc/{}/task", self.engine.pid())).unwrap().count()
    }
}

fn assert_spins(frames: &[Frame]) {
    assert!(frame_at(frames, "work.rs", "// spins").function.ends_with("::work::spin"));
    frame_at(frames, "work.rs", "// starts");
}

#[test]
fn a_sleeping_thread_has_its_lines_and_inlined_calls() {
    let frames = launch("sleep").stack_in("work::sleep");
    assert!(frames[0].function.contains("nanosleep"));
    assert!(frame_at(&frames, "work.rs", "// sleeps").function.ends_with("inlined"));
    assert_eq!(frame_at(&frames, "work.rs", "// inlines").function, "stack_subject::work::sleep");
    frame_at(&frames, "work.rs", "// starts");
}

#[test]
fn a_thread_that_sleeps_in_a_function_with_no_frame_has_its_callers() {
    let frames = launch("wait").stack_in("syscall");
    assert_eq!(frames[1].function, "stack_subject::work::wait");
    assert_eq!(&frames[2], frame_at(&frames, "work.rs", "// waits"));
    frame_at(&frames, "work.rs", "// starts");
}

#[test]
fn a_running_thread_is_sampled_through_perf_with_no_thread_of_ours() {
    perf::check().unwrap();
    let mut launched = launch("spin");
    assert_spins(&launched.stack_in("work::compute"));
    assert_eq!(launched.threads(), 2);
}

#[test]
fn cpp_with_frame_pointers_gets_no_stale_frames() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = folder.path().join("model");
    let flags = ["-O1", "-g", "-fno-omit-frame-pointer", "tests/subjects/model.cpp", "-o"];
    assert!(Command::new("c++").args(flags).arg(&program).status().unwrap().success());
    let subject = Subject::start(&mut Command::new(program));
    let pid = subject.child.id();
    let frames = stack_in(&mut StackReader::new(pid), pid, None, "app::Model<int>::load");
    let names: Vec<_> = frames[1..4].iter().map(|frame| frame.function.as_str()).collect();
    assert_eq!(names, ["app::Model<int>::load", "app::serve", "main"]);
    assert_eq!(&frames[1], frame_at(&frames, "model.cpp", "// reads"));
}

#[test]
fn a_stack_goes_through_the_vdso() {
    let (mut launched, mut symbolizer) = (launch("clock"), Symbolizer::default());
    eventually(|| {
        let frames = symbolizer.frames(launched.stacks.capture(launched.tid, None)?);
        (frames.first()?.file == "[vdso]").then(|| frame_at(&frames, "work.rs", "// reads").line)
    });
}

#[test]
fn a_running_thread_is_sampled_without_perf() {
    for action in [ERRNO, KILL] {
        without_perf(action, || {
            let mut launched = launch("spin");
            assert_spins(&launched.stack_in("work::compute"));
            let status = format!("/proc/{}/status", launched.engine.pid());
            let status = fs::read_to_string(status).unwrap();
            let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:\t")).unwrap();
            assert_eq!(u64::from_str_radix(caught, 16).unwrap() >> (libc::SIGURG - 1) & 1, 0);
        });
    }
}

#[test]
fn a_thread_of_the_same_process_is_sampled_with_and_without_perf() {
    let tid = work::start(work::spin);
    let look = || {
        let mut stacks = StackReader::new(std::process::id());
        assert_spins(&stack_in(&mut stacks, tid, None, "work::compute"));
    };
    look();
    without_perf(KILL, look);
    work::STOP.store(true, std::sync::atomic::Ordering::Relaxed);
}

#[test]
fn a_program_that_uses_the_signal_or_says_no_is_left_alone() {
    without_perf(ERRNO, || {
        for (job, stalls, threads) in [("handler", "", 3), ("blocked", "", 3), ("spin", "off", 2)] {
            let mut launched = launch_with(job, stalls);
            std::thread::sleep(std::time::Duration::from_millis(200));
            assert!(
                (0..10).all(|_| launched.stacks.capture(launched.tid, None).is_none()),
                "{job}"
            );
            assert_eq!(launched.threads(), threads, "{job}");
        }
    });
}

#[test]
fn the_probes_thread_ends_with_the_session_and_with_the_program() {
    without_perf(ERRNO, || {
        let (mut detaching, mut leaving) = (launch("detach"), launch("leave"));
        assert_eq!([detaching.threads(), leaving.threads()], [2, 2]);
        detaching.subject.go_on();
        leaving.subject.go_on();
        eventually(|| (detaching.threads() == 1).then_some(()));
        assert!(eventually(|| leaving.subject.child.try_wait().unwrap()).success());
    });
}

#[test]
fn a_capture_outlives_its_process_and_its_engine() {
    without_perf(ERRNO, || {
        let mut launched = launch("spin");
        launched.stack_in("work::compute");
        let before = monotonic_ns();
        let capture = eventually(|| launched.stacks.capture(launched.tid, None));
        assert!((before..monotonic_ns()).contains(&capture.ns));
        drop(launched.engine);
        launched.stacks.capture(launched.tid, None);
        drop(launched.subject);
        assert!(launched.stacks.capture(launched.tid, None).is_none());
        assert_spins(&std::thread::spawn(|| Symbolizer::default().frames(capture)).join().unwrap());
    });
}

#[test]
fn a_binary_that_is_truncated_loses_only_its_names() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let copy = folder.path().join("copy");
    // A descriptor of ours for writing could leak into another test's child, and make the file busy.
    assert!(
        Command::new("cp").arg(example("stack_subject")).arg(&copy).status().unwrap().success()
    );
    let mut subject = Subject::start(Command::new(&copy).args(["", "sleep"]));
    let (tid, mut stacks) =
        (subject.numbers::<1>()[0] as u32, StackReader::new(subject.child.id()));
    stack_in(&mut stacks, tid, None, "nanosleep");
    let [first, second, third] = [(); 3].map(|()| eventually(|| stacks.capture(tid, None)));
    drop(subject);
    let mut symbolizer = Symbolizer::default();
    frame_at(&symbolizer.frames(first), "work.rs", "// sleeps");
    fs::File::options().write(true).open(&copy).unwrap().set_len(5000).unwrap();
    assert!(symbolizer.frames(second)[0].function.contains("nanosleep"));
    let frames = Symbolizer::default().frames(third);
    assert!(frames.iter().any(|it| it.file == "copy" && it.function == "?"), "{frames:#?}");
}

#[test]
fn captures_interrupt_no_system_call() {
    let mut launched = launch("calls");
    for _ in 0..2000 {
        eventually(|| launched.stacks.capture(launched.tid, None));
    }
    assert_eq!(launched.subject.child.try_wait().unwrap(), None);
}

#[test]
fn signals_interrupt_no_system_call() {
    without_perf(KILL, || {
        let mut launched = launch("calls");
        // Not through `capture`, which would mostly find the thread asleep and send nothing.
        let snapshots = launched.engine.snapshots().unwrap();
        let rounds = std::env::var("KERNSPAN_TEST_SIGNALS").map_or(150, |it| it.parse().unwrap());
        for _ in 0..rounds {
            eventually(|| snapshots.take(launched.tid));
        }
        assert_eq!(launched.subject.child.try_wait().unwrap(), None);
    });
}

#[test]
fn a_library_that_is_overwritten_and_loaded_again_gets_its_new_names() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (built, loaded) = (folder.path().join("built.so"), folder.path().join("loaded.so"));
    let path = std::ffi::CString::new(loaded.to_str().unwrap()).unwrap();
    let mut symbolizer = Symbolizer::default();
    for name in ["first", "other"] {
        let flags =
            ["-shared", "-fPIC", "tests/subjects/plugin.c", &format!("-DNAME={name}"), "-o"];
        assert!(Command::new("cc").args(flags).arg(&built).status().unwrap().success());
        fs::copy(&built, &loaded).unwrap();
        let (reader, writer) = std::io::pipe().unwrap();
        let (tell, tid) = std::sync::mpsc::channel();
        // SAFETY: the function has this type, and has returned before its library is closed.
        let run = || unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            let run: extern "C" fn(i32) =
                std::mem::transmute(libc::dlsym(library, c"run".as_ptr()));
            tell.send(kernspan_probe::os::thread_id()).unwrap();
            run(std::os::fd::AsRawFd::as_raw_fd(&reader));
            libc::dlclose(library);
        };
        std::thread::scope(|scope| {
            scope.spawn(run);
            let (tid, _ends_its_wait) = (tid.recv().unwrap(), writer);
            let mut stacks = StackReader::new(std::process::id());
            let frame = eventually(|| {
                let frames = symbolizer.frames(stacks.capture(tid, None)?);
                frames.into_iter().find(|frame| frame.file == "loaded.so")
            });
            assert_eq!(frame.function, name);
        });
    }
}
