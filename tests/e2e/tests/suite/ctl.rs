//! `kernspan ctl`, which each program here runs on itself, so that the order of things is known.

use std::time::Duration;

use kernspan::task;
use kernspan_gpu_client::Gpu;
use kernspan_tests::{Program, Trace, built, clean_command};

use crate::cuda::{call, reenacted, start_cuda, with_cuda};
use crate::cuda_recording::CUPTI;
use crate::keep::keeping_nothing;
use crate::processes::forked;
use crate::{OPS, PHASES, in_session, this_test_again};

pub fn ctl_of(pid: u32, order: &str) -> std::process::Output {
    let mut command = clean_command(built("kernspan"));
    command.args(["ctl", &pid.to_string()]).args(order.split(' ')).output().unwrap()
}

fn ctl(order: &str) -> String {
    // A process is known to the launcher from its first look for it.
    kernspan::SpanContext::current();
    let output = ctl_of(std::process::id(), order);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn request(name: &str) {
    let _request = task!(PHASES, name);
    drop(task!(OPS, "op"));
}

fn launched_paused(program: &Program) -> Trace {
    let launcher = built("kernspan");
    let words = [launcher.to_str().unwrap(), "run", "--paused", "-o", "t.otlp", "--"];
    let output = program.command(&words.map(AsRef::as_ref)).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("paused until `kernspan ctl "), "{said}");
    Trace::read(&program.folder().join("t.otlp"))
}

#[test]
fn a_pause_has_taken_hold_when_the_command_returns() {
    let program = in_session(|| {
        request("before");
        assert!(ctl("status").starts_with("state: recording\nkeep: all\n"));
        assert!(ctl("pause").starts_with("state: paused\n"));
        request("paused");
        forked(|| request("paused fork"));
        assert!(ctl("resume").contains("2 of 2 spans exported"));
        request("after");
        kernspan::pause();
        assert!(ctl("status").contains("1 of the processes paused by their own call"));
    });
    for outcome in program.run_both() {
        assert_eq!(outcome.trace().shape(), "before(op), after(op)");
    }
}

#[test]
fn under_a_paused_launcher_new_processes_follow_its_state_from_their_first_marker() {
    let program = Program::new(|| {
        if let Ok(name) = std::env::var("CHILD") {
            return request(&name);
        }
        let spawn =
            |name| assert!(this_test_again().env("CHILD", name).status().unwrap().success());
        request("paused");
        spawn("paused child");
        // This child inherits the pause, and has its first marker after the end of it.
        forked(|| {
            assert!(ctl_of(std::os::unix::process::parent_id(), "resume").status.success());
            request("fork");
        });
        spawn("child");
        request("resumed");
    });
    assert_eq!(launched_paused(&program).shape(), "fork(op), child(op), resumed(op)");
}

#[test]
fn a_program_may_end_the_launchers_pause_itself() {
    let program = Program::new(|| {
        request("warm-up");
        kernspan::resume();
        assert!(ctl("status").starts_with("state: paused, but 1 of the processes resumed"));
        request("measured");
    });
    assert_eq!(launched_paused(&program).shape(), "measured(op)");
}

fn await_state(state: &str) {
    while !ctl("status").starts_with(&format!("state: {state}\n")) {
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_capture_keeps_everything_and_then_goes_back_to_how_it_was() {
    let program = in_session(|| {
        request("before");
        assert!(ctl("capture 3600").starts_with("state: capturing for 3"));
        request("captured");
        ctl("capture 0.1");
        await_state("recording");
        request("after");
        ctl("pause");
        assert!(ctl("capture 3600s").contains("more, then paused"));
        request("captured again");
        ctl("capture 0.1");
        await_state("paused");
        request("paused");
    });
    for outcome in keeping_nothing(program).run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "before, captured(op), after, captured again(op)");
        assert_eq!(trace.one("captured").attributes["kernspan.kept"], "capture");
    }
}

#[test]
fn kernels_come_back_with_the_markers() {
    let program = Program::new(|| {
        let mut stream = Gpu::open(0).unwrap().stream().unwrap();
        for (name, order) in [("first", "resume"), ("second", "pause"), ("third", "status")] {
            let request = task!(PHASES, name);
            stream.launch("kernel", [1; 3], &[]).unwrap();
            stream.synchronize().unwrap();
            drop(request);
            ctl(order);
        }
    });
    assert_eq!(launched_paused(&program.on_soft_gpu()).without_calls().shape(), "second(kernel)");
}

#[test]
fn a_process_that_cannot_be_reached_is_named() {
    for (pid, order, status, complaint) in [
        (std::process::id(), "pause", 1, "is not traced by kernspan"),
        (u32::MAX, "status", 1, "process 4294967295 does not exist"),
        (std::process::id(), "capture 0", 2, "a number above 0"),
    ] {
        let output = ctl_of(pid, order);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && said.contains(complaint), "{said}");
    }
}

#[test]
fn a_pause_switches_cuptis_work_off_and_it_is_back_when_a_resume_returns() {
    let program = with_cuda(Program::new(|| {
        start_cuda();
        let kinds = || call(CUPTI, c"enabled_kinds");
        for order in ["resume", "capture 3600"] {
            while kinds() != 0 {
                std::thread::sleep(Duration::from_millis(10));
            }
            assert_ne!(call(CUPTI, c"enabled_calls"), 0, "the real CUPTI may not bring them back");
            ctl(order);
            assert_ne!(kinds(), 0, "{order}");
            reenacted("kernels").deliver(0);
            ctl("pause");
        }
    }));
    let trace = launched_paused(
        &program
            .env("KERNSPAN_KEEP", "slow")
            .env("KERNSPAN_SLOW_OVER", "0")
            .env("KERNSPAN_CUDA_GRAPHS", "kernels"),
    );
    let parents = trace.named("demo::scale").map(|kernel| &trace.parent(kernel).unwrap().name);
    assert_eq!(Vec::from_iter(parents), ["compute"; 2]);
}
