//! `KERNSPAN_TEST_PYTHON` names another interpreter than `python3`.

use std::process::Command;

use kernspan_host::{Interpreter, StackReader};

use crate::support::{KILL, Subject, eventually, example, frame_at, stack_in, without_perf};

fn look_into(mode: &str) {
    let mut command =
        Command::new(std::env::var_os("KERNSPAN_TEST_PYTHON").unwrap_or("python3".into()));
    command.arg("tests/subjects/threads.py").arg(example("libpython_locator.so")).arg(mode);
    let mut subject = Subject::start(&mut command);
    let [pid, address, sleeper] = subject.numbers();
    let pid = pid as u32;
    assert!(Interpreter::attach(pid, address + 8).is_none());
    let (python, mut stacks) = (Interpreter::attach(pid, address).unwrap(), StackReader::new(pid));
    let futex = |tid| {
        let call = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).unwrap();
        u64::from_str_radix(
            call.strip_prefix(&format!("{} 0x", libc::SYS_futex))?.split(' ').next()?,
            16,
        )
        .ok()
    };

    // With the GIL free, all threads have got to where they sleep.
    let frames = eventually(|| {
        let frames = stack_in(&mut stacks, sleeper as u32, Some(&python), "naps");
        let is_asleep = ["nanosleep", "select"].iter().any(|it| frames[0].function.contains(it));
        (is_asleep && python.gil_holder().is_none()).then_some(frames)
    });
    let naps = frame_at(&frames, "threads.py", "# sleeps");
    // 3.10 has no qualified names.
    let is_qualified = frames.last().unwrap().function == "Thread._bootstrap";
    assert_eq!(naps.function, if is_qualified { "Modèle.naps" } else { "naps" });
    let native = frames.iter().position(|frame| frame == naps).unwrap();
    assert!((1..=8).contains(&native));
    assert!(
        !frames[..native]
            .iter()
            .any(|it| it.function.contains("Eval") || it.function.contains("call"))
    );
    assert_eq!(&frames[native + 1], frame_at(&frames, "threads.py", "# outer"));
    assert!(
        stack_in(&mut stacks, pid, Some(&python), "stay").last().unwrap().function == "<module>"
    );

    subject.go_on();
    let spinner = subject.numbers::<1>()[0] as u32;
    let frames = stack_in(&mut stacks, spinner, Some(&python), "spin");
    assert_eq!(frame_at(&frames, "threads.py", "# spins").function, "spin");
    subject.go_on();
    eventually(|| {
        futex(pid).filter(|it| python.is_gil(*it) && python.gil_holder() == Some(spinner))
    });
    assert!(!python.is_gil(address));
}

#[test]
fn python_threads_have_their_lines_and_the_gil_its_holder() {
    look_into("plain");
}

#[test]
fn a_forked_child_is_read_by_its_parents_address_and_without_perf() {
    without_perf(KILL, || look_into("fork"));
}
