//! `kernspan run` as a command.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use kernspan::task;
use kernspan_tests::{Program, Trace, built};

use crate::OPS;

fn shell(script: &str) -> Program {
    Program::external(["sh", "-c", script])
}

fn launcher(program: &Program, options: &[&str]) -> Command {
    program.launcher(&[], options)
}

#[test]
fn input_output_and_status_are_the_programs() {
    let program = shell("cat; exit 7");
    let piped = launcher(&program, &["-o", "t.otlp"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = piped.unwrap();
    child.stdin.take().unwrap().write_all(b"hello").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"hello"[..]));
    assert_eq!(
        String::from_utf8_lossy(&output.stderr),
        "kernspan: tracing to t.otlp; keep all; at most 1024 MiB a file (KERNSPAN_OUTPUT_MIB)\n\
         kernspan: nothing was recorded: the program launched no GPU work, and has no markers and no \
         ITT or NVTX ranges. Work on the CPU needs markers. For work on a GPU, `kernspan doctor` says \
         what is missing\n\
         kernspan: t.otlp: 0 of 0 spans exported\n"
    );
}

#[test]
fn a_signal_is_forwarded_and_shows_in_the_status() {
    let program = shell("echo ready; exec sleep 600");
    let mut child = launcher(&program, &["-o", "t.otlp"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    // SAFETY: the call takes no pointers.
    unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) };
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
}

#[test]
fn the_program_inherits_ignored_and_blocked_signals_unchanged() {
    let show = "grep -E 'Sig(Ign|Blk)' /proc/self/status";
    let script =
        format!("trap '' HUP; {show}; {} run -o t.otlp -- {show}", built("kernspan").display());
    let outcome = shell(&script).run();
    let lines: Vec<_> = outcome.succeeded().stdout.lines().collect();
    assert_eq!(lines[..2], lines[2..]);
}

#[test]
fn a_program_that_cannot_run_is_named_and_costs_no_earlier_trace() {
    for (name, status, cause) in [
        ("no-such-program", 127, "no such program"),
        ("./launched.jsonl", 126, "permission denied"),
    ] {
        let program = Program::external([name]);
        fs::write(program.folder().join("launched.jsonl"), "earlier").unwrap();
        let outcome = program.run_launched();
        assert_eq!(
            outcome.said_once(&format!("cannot run {name}: {cause}")).status.code(),
            Some(status)
        );
        assert_eq!(outcome.text(), "earlier");
    }
}

#[test]
fn a_start_that_fails_leaves_the_earlier_trace_where_it_is() {
    let program = Program::external(["./script"]);
    let script = program.folder().join("script");
    fs::write(&script, "#!/no/such/interpreter\n").unwrap();
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(program.folder().join("launched.jsonl"), "earlier").unwrap();
    let outcome = program.run_launched();
    assert_eq!((outcome.status.code(), &outcome.text()[..]), (Some(127), "earlier"));
}

#[test]
fn a_script_with_no_interpreter_line_is_run_by_sh() {
    let program = Program::external(["./script", "its word"]);
    let script = program.folder().join("script");
    fs::write(&script, "echo \"said=$1\"\n").unwrap();
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    assert_eq!(program.run_launched().succeeded().printed("said"), "its word");
}

#[test]
fn a_bad_destination_stops_the_run_before_the_program_starts() {
    let output = launcher(&shell("echo ran"), &["-o", "t.txt"]).output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(125), 0));
    assert!(String::from_utf8_lossy(&output.stderr).contains("must end in .otlp, .jsonl"));
}

#[test]
fn with_no_destination_the_file_is_named_after_the_program() {
    let program = shell("echo $$");
    let output = launcher(&program, &[]).output().unwrap();
    let name = format!("kernspan-sh-{}.otlp", String::from_utf8_lossy(&output.stdout).trim());
    assert!(
        program.folder().join(&name).exists()
            && String::from_utf8_lossy(&output.stderr).contains(&name)
    );
}

#[test]
fn a_process_tree_and_an_exec_go_into_one_file() {
    use std::os::unix::process::CommandExt;
    let program = Program::new(|| {
        let generation: u32 = std::env::var("GENERATION").map_or(0, |text| text.parse().unwrap());
        let task = task!(OPS, format!("generation {generation}"));
        let mut next = crate::this_test_again();
        next.env("GENERATION", (generation + 1).to_string());
        next.env("TRACEPARENT", task.context().unwrap().to_string());
        match generation {
            0 => assert!(next.status().unwrap().success()),
            1 => panic!("{}", next.exec()),
            _ => {}
        }
    });
    assert!(
        launcher(&program, &["-o", "a.otlp", "-o", "b.jsonl"]).output().unwrap().status.success()
    );
    for file in ["a.otlp", "b.jsonl"] {
        assert_eq!(
            Trace::read(&program.folder().join(file)).shape(),
            "generation 0(generation 1(generation 2))"
        );
    }
}

#[test]
fn the_library_is_never_taken_from_a_folder_that_others_can_write() {
    let program = Program::new(|| {
        let domain = ittapi::Domain::new("rust::op");
        drop(ittapi::Task::begin(&domain, "task"));
        println!("library={}", std::env::var("INTEL_LIBITTNOTIFY64").unwrap());
    });
    let (cache, temporary) =
        (program.folder().join("cache/kernspan"), program.folder().join("temporary"));
    let program = program.env("TMPDIR", &temporary);
    let open_up = |folder: &std::path::Path| {
        fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap()
    };
    for place in [&cache, &temporary, &"/proc".into()] {
        let outcome = program.run_launched();
        assert_eq!(outcome.trace().shape(), "task");
        let library = std::path::Path::new(outcome.printed("library"));
        assert!(library.starts_with(place), "{} is not in {}", library.display(), place.display());
        if library.starts_with(program.folder()) {
            open_up(library.parent().unwrap());
        }
    }
}

#[test]
fn a_library_that_others_could_have_replaced_is_not_used() {
    let program = Program::external(["sh", "-c", "echo library=$KERNSPAN_LIBRARY"]);
    let library = || std::path::PathBuf::from(program.run_launched().printed("library"));
    let set_mode = |path: &_, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode));
    let (first, cache) = (library(), program.folder().join("cache"));
    set_mode(&first, 0o666).unwrap();
    assert_eq!(library().metadata().unwrap().permissions().mode() & 0o777, 0o755);

    let program = program.clone().env("TMPDIR", &cache);
    for (mode, is_used) in [(0o1777, true), (0o777, false), (0o775, false)] {
        set_mode(&cache, mode).unwrap();
        let is_there =
            program.run_launched().printed("library").starts_with(cache.to_str().unwrap());
        assert_eq!(is_there, is_used, "{mode:o}");
    }
}
