//! Trace files across restarts, kills, and other programs that touch them.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use kernspan_tests::{Outcome, Trace};
use serde_json::Value;

use super::*;
use crate::harm::wait_until;
use crate::viewing::{inspect, items, json_report, kernspan};

const FORMATS: [&str; 4] = ["otlp", "jsonl", "pftrace", "html"];

fn variable(name: &str) -> String {
    std::env::var(name).unwrap()
}

fn flush() {
    kernspan_probe::process::request_flush(PATIENT).unwrap();
}

/// Records `SPANS` spans called `NAME`.
fn recorder() -> Program {
    let program = in_session(|| {
        let name = variable("NAME");
        (0..variable("SPANS").parse().unwrap()).for_each(|n: u32| drop(task!(PHASES, name, n = n)));
    });
    program.env("KERNSPAN_SHUTDOWN_TIMEOUT", "2m")
}

fn record(program: &Program, output: &str, name: &str, spans: u32) -> Outcome {
    let program = program.clone().env("NAME", name).env("SPANS", spans.to_string());
    let outcome = program.env("KERNSPAN_OUTPUT", output).run();
    outcome.succeeded();
    outcome
}

fn in_all_formats() -> String {
    FORMATS.map(|format| format!("t.{format}")).join(":")
}

fn holds(path: impl AsRef<Path>, text: &str) -> bool {
    fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap());
    let files = entries.filter(|entry| !entry.path().is_dir());
    let mut names = Vec::from_iter(files.map(|entry| entry.file_name().into_string().unwrap()));
    names.sort();
    names
}

/// The number after the note that starts with `start`.
fn noted(report: &Value, start: &str) -> Option<u64> {
    let note =
        items(&report["notes"]).filter_map(Value::as_str).find(|it| it.starts_with(start))?;
    note.rsplit(' ').next()?.replace(',', "").parse().ok()
}

#[test]
fn each_run_keeps_those_before_it_and_one_with_no_spans_pushes_none_out() {
    let program = recorder();
    let runs = [("alpha", 1), ("idle", 0), ("idle", 0), ("bravo", 1), ("gamma", 1), ("idle", 0)];
    for (name, spans) in runs {
        record(&program, &in_all_formats(), name, spans);
    }
    let folder = program.folder();
    assert_eq!(names_in(folder).len(), 4 * 4, "{:?}", names_in(folder));
    for format in FORMATS {
        let files = ["t.previous-1", "t.previous-2", "t.previous-3", "t"];
        let found = files.map(|file| {
            let path = folder.join(format!("{file}.{format}"));
            assert!(path.is_file());
            Vec::from_iter(["alpha", "bravo", "gamma"].into_iter().filter(|it| holds(&path, it)))
        });
        assert_eq!(found, [&["alpha"][..], &["bravo"], &["gamma"], &[]], "{format}");
    }
    let [now, before] = ["t.otlp", "t.previous-3.otlp"].map(|it| json_report(folder, &[it]));
    assert!(now["spans"] == 0 && before["spans"] == 1 && before["incomplete"] == false);
    assert!(holds(folder.join("t.html"), "</html>"));
}

#[test]
fn a_start_that_fails_leaves_the_earlier_trace_where_it_is() {
    let program = Program::new(|| {
        let limit = libc::rlimit { rlim_cur: 1 << 20, rlim_max: 1 << 20 };
        // SAFETY: the pointer is to a live `rlimit`.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
        // That is found only after the files have been opened.
        assert!(kernspan::init().unwrap_err().to_string().contains("shared memory"));
        std::thread::sleep(Duration::from_millis(1200));
    });
    let files = FORMATS.map(|format| program.folder().join(format!("t.{format}")));
    files.iter().for_each(|file| fs::write(file, "earlier").unwrap());
    program.clone().env("KERNSPAN_OUTPUT", in_all_formats()).run().succeeded();
    assert!(files.iter().all(|file| fs::read(file).unwrap() == b"earlier"));
    assert_eq!(names_in(program.folder()).len(), 4);
}

#[test]
fn rotated_and_previous_recordings_stay_within_the_cap_and_say_what_they_lack() {
    let program = recorder().env("KERNSPAN_OUTPUT_MIB", "1");
    let (folder, removed) = (program.folder(), "spans that rotation");
    let size = |name: &String| folder.join(name).metadata().unwrap().len();
    let check = |file: &str, name: &str, spans: u64| {
        let report = json_report(folder, &[file]);
        assert_eq!(Vec::from_iter(items(&report["markers"]).map(|it| &it["name"])), [name]);
        let (read, lacking) = (report["spans"].as_u64().unwrap(), noted(&report, removed));
        assert_eq!(read + lacking.unwrap_or(0), spans, "{file}");
        assert_eq!(report["incomplete"], lacking.is_some());
        assert!(names_in(folder).iter().map(size).sum::<u64>() <= 1 << 20);
        read
    };
    // Rotated once, it is still whole, though neither part is by itself.
    record(&program, "t.otlp", "alpha", 7_000);
    assert_eq!(check("t.otlp", "alpha", 7_000), 7_000);
    assert_eq!(json_report(folder, &["t.rotated.otlp"])["incomplete"], true);

    record(&program, "t.otlp", "bravo", 10);
    assert_eq!(check("t.previous-1.otlp", "alpha", 7_000), 7_000);
    assert_eq!(check("t.otlp", "bravo", 10), 10);

    // However long the next run, the end of those before it stays.
    record(&program, "t.otlp", "gamma", 30_000);
    assert!(check("t.otlp", "gamma", 30_000) < 30_000);
    assert_eq!(check("t.previous-2.otlp", "bravo", 10), 10);
    assert!(check("t.previous-1.otlp", "alpha", 7_000) > 2_000);
    let explained = kernspan(folder, &["explain", "t.otlp"]);
    assert!(explained.succeeded().stdout.contains("Incomplete"), "{}", explained.stdout);
    kernspan(folder, &["convert", "t.otlp", "copy.jsonl"]).succeeded();
    let [copy, original] = ["copy.jsonl", "t.otlp"].map(|it| json_report(folder, &[it]));
    assert_eq!(noted(&copy, removed), noted(&original, removed));
    fs::remove_file(folder.join("copy.jsonl")).unwrap();

    record(&program, "t.otlp", "omega", 30_000).said_once("previous recordings are deleted");
    assert!(check("t.previous-3.otlp", "gamma", 30_000) > 0);
    assert!(!folder.join("t.previous-1.otlp").exists());
}

#[test]
fn only_the_latest_thousand_recordings_are_kept() {
    let program = recorder();
    let path = |name: &str| program.folder().join(name);
    let others = ["t.previous-1.otlp.gz", "t.previous-1.jsonl", "t.previous-x.otlp"];
    let previous = (1..=1_000).map(|number| format!("t.previous-{number}.otlp"));
    for name in previous.chain(others.into_iter().chain(["t.otlp"]).map(Into::into)) {
        fs::write(path(&name), &name).unwrap();
    }
    record(&program, "t.otlp", "alpha", 1);
    assert!(!path("t.previous-1.otlp").exists() && path("t.previous-2.otlp").exists());
    assert!(
        holds(path("t.previous-1001.otlp"), "t.otlp") && others.iter().all(|it| path(it).exists())
    );
}

#[test]
fn it_is_the_file_behind_a_link_that_is_kept_and_rotated() {
    let program = recorder().env("KERNSPAN_OUTPUT_MIB", "1");
    let folder = program.folder();
    fs::create_dir(folder.join("disk")).unwrap();
    symlink("disk/real.otlp", folder.join("t.otlp")).unwrap();
    record(&program, "t.otlp", "alpha", 1);
    record(&program, "t.otlp", "bravo", 7_000);
    assert!(folder.join("t.otlp").is_symlink());
    let kept = ["real.otlp", "real.previous-1.otlp", "real.rotated.otlp"];
    assert_eq!(names_in(&folder.join("disk")), kept);
    assert_eq!(json_report(folder, &["t.otlp"])["spans"], 7_000);
}

#[test]
fn a_pipe_and_a_redirected_stdout_are_only_written_to() {
    let program = recorder().env("NAME", "alpha").env("SPANS", "1");
    let path = |name: &str| program.folder().join(name);
    symlink("/dev/stdout", path("t.jsonl")).unwrap();
    fs::write(path("log"), "an earlier line\n").unwrap();
    assert!(std::process::Command::new("mkfifo").arg(path("t.html")).status().unwrap().success());
    let fifo = path("t.html");
    let page = std::thread::spawn(|| fs::read_to_string(fifo).unwrap());
    let log = fs::File::options().append(true).open(path("log")).unwrap();
    let mut command = program.command(&[]);
    let outcome = program.finish(command.env("KERNSPAN_OUTPUT", "t.jsonl:t.html").stdout(log), "");
    outcome.succeeded();
    assert!(holds(path("log"), "an earlier line") && holds(path("log"), "alpha"));
    assert_eq!(page.join().unwrap().matches("<!doctype").count(), 1);
    assert_eq!(names_in(program.folder()), ["log", "t.html", "t.jsonl"]);
}

#[test]
fn where_the_folder_cannot_be_written_the_earlier_trace_goes_to_a_temporary_one() {
    let program = Program::new(|| {
        // Root may write anywhere.
        // SAFETY: the calls take no pointers.
        assert!(unsafe { libc::geteuid() != 0 || libc::setuid(65_534) == 0 });
        let session = kernspan::init().unwrap();
        drop(task!(PHASES, "alpha"));
        println!("dropped={}", session.shutdown().dropped);
    });
    let path = |name: &str| program.folder().join(name);
    let allow =
        |name, mode| fs::set_permissions(path(name), fs::Permissions::from_mode(mode)).unwrap();
    ["shut", "open"].into_iter().for_each(|name| fs::create_dir(path(name)).unwrap());
    let files = ["shut/t.jsonl", "shut/t.html"];
    files.into_iter().for_each(|name| fs::write(path(name), "earlier").unwrap());
    for (name, mode) in
        [(files[0], 0o666), (files[1], 0o666), ("shut", 0o555), ("open", 0o777), ("", 0o755)]
    {
        allow(name, mode);
    }
    let run = |temporary| {
        program.clone().env("KERNSPAN_OUTPUT", files.join(":")).env("TMPDIR", path(temporary)).run()
    };
    // With nowhere to put it, the earlier trace comes first.
    let refused = run("shut");
    assert_eq!(refused.printed("dropped"), "1");
    assert!(
        refused.stderr.contains("cannot be moved away: Permission denied"),
        "{}",
        refused.stderr
    );
    assert!(files.iter().all(|name| fs::read(path(name)).unwrap() == b"earlier"));

    let outcome = run("open");
    allow("shut", 0o755);
    let kept = outcome.stderr.lines().filter_map(|line| line.split(" is kept as ").nth(1));
    assert_eq!(
        kept.filter(|it| fs::read(it).unwrap() == b"earlier").count(),
        2,
        "{}",
        outcome.stderr
    );
    assert_eq!(Trace::read(&path(files[0])).shape(), "alpha");
    assert!(holds(path(files[1]), "alpha"));
}

#[test]
fn a_server_that_drops_its_privileges_after_the_start_still_writes_its_files() {
    let program = Program::new(|| {
        let session = kernspan::init().unwrap();
        flush();
        fs::set_permissions("shut", fs::Permissions::from_mode(0o000)).unwrap();
        // SAFETY: the calls take no pointers.
        assert!(unsafe { libc::geteuid() != 0 || libc::setuid(65_534) == 0 });
        drop(task!(PHASES, "alpha"));
        assert_eq!(session.shutdown().dropped, 0);
    });
    let path = |name: &str| program.folder().join(name);
    let open_up =
        |name| fs::set_permissions(path(name), fs::Permissions::from_mode(0o777)).unwrap();
    fs::create_dir(path("shut")).unwrap();
    fs::write(path("shut/t.jsonl"), "earlier").unwrap();
    open_up("");
    let outputs = "shut/t.jsonl:shut/t.otlp:shut/t.html";
    let outcome = program.clone().env("KERNSPAN_OUTPUT", outputs).env("TMPDIR", path("")).run();
    open_up("shut");
    let kept = outcome.succeeded().stderr.split(" is kept as ").nth(1).unwrap();
    assert!(holds(kept.trim_end(), "earlier"), "{}", outcome.stderr);
    assert!(outputs.split(':').all(|file| holds(path(file), "alpha")));
}

#[test]
fn a_file_that_another_program_takes_away_is_noticed_counted_and_begun_anew() {
    let program = Program::new(|| {
        let session = kernspan::builder().shutdown_timeout(PATIENT).init().unwrap();
        (0..3).for_each(|_| drop(task!(PHASES, "alpha")));
        flush();
        let shell = std::process::Command::new("sh").args(["-c", &variable("SCRIPT")]).status();
        assert!(shell.unwrap().success());
        (0..variable("SPANS").parse().unwrap()).for_each(|_: u32| drop(task!(PHASES, "bravo")));
        println!("dropped={}", session.shutdown().dropped);
    });
    let cases = [
        ("cp $F copy; : > $F", "was truncated", 3, 2),
        ("truncate -s 20 $F", "was truncated", 3, 2),
        ("rm $F", "was deleted", 3, 2),
        // Nothing more is written, so it is the shutdown that notices.
        ("rm $F", "was deleted", 3, 0),
        ("echo other > new; mv new $F", "was replaced", 3, 2),
        ("mv $F moved; : > $F", "was moved away", 0, 2),
    ];
    for (script, said, lost, later) in cases {
        for file in ["t.otlp", "t.jsonl"] {
            let program = program.clone().env("SCRIPT", script).env("SPANS", later.to_string());
            let mut command = program.command(&[]);
            let outcome = program.finish(command.env("F", file).env("KERNSPAN_OUTPUT", file), file);
            assert_eq!(outcome.said_once(said).printed("dropped"), lost.to_string(), "{script}");
            assert_eq!(outcome.trace().shape(), vec!["bravo"; later].join(", "), "{script}");
            let report = json_report(program.folder(), &[file]);
            assert_eq!(items(&report["notes"]).len(), 1, "{report}");
            assert_eq!(noted(&report, "spans that rotation or another program"), Some(3));
        }
    }
    let folder = program.folder();
    assert!(names_in(folder).iter().any(|name| fs::read(folder.join(name)).unwrap() == b"other\n"));
}

#[test]
fn a_process_that_is_killed_leaves_a_valid_and_recent_file_of_each_format() {
    let program = Program::new(|| {
        let _session = kernspan::init().unwrap();
        for name in ["alpha", "bravo"] {
            let request = task!(PHASES, name);
            task!(OPS, "op").fail("no luck");
            drop(request);
            let is_there = |format: &&str| holds(format!("t.{format}"), name);
            wait_until("it is on disk", || FORMATS.iter().all(is_there));
            // The next draft makes up for it.
            (name == "alpha").then(|| fs::remove_file("t.html").unwrap());
        }
        // SAFETY: the call takes no pointers.
        unsafe { libc::raise(libc::SIGKILL) };
    });
    let program = crate::keep::keeping_nothing(program).env("KERNSPAN_OUTPUT", in_all_formats());
    assert_eq!(program.run().status.code(), None);
    let path = |name: &str| program.folder().join(name);
    for file in ["t.otlp", "t.jsonl"] {
        assert_eq!(Trace::read(&path(file)).shape(), "alpha(op), bravo(op)");
    }
    assert!(inspect("decode_perfetto.py", &path("t.pftrace")).to_string().contains("bravo"));
    let page = fs::read_to_string(path("t.html")).unwrap();
    let data = page.lines().find_map(|it| it.split_once(r#"type="application/json">"#)).unwrap().1;
    let data: Value = serde_json::from_str(data.trim_end_matches("</script>")).unwrap();
    assert!(page.trim_end().ends_with("</html>") && items(&data["held"]).len() == 2);
    assert!(data["incomplete"] == true && data["notes"].to_string().contains("had not ended"));
}

#[test]
fn a_receiver_that_hangs_costs_the_files_and_the_report_nothing_and_the_last_line_says_so() {
    let program = Program::new(|| {
        let _session = kernspan::init().unwrap();
        (0..10).for_each(|_| drop(task!(OPS, "alpha")));
    });
    let receiver = kernspan_tests::Receiver::answering(|_| kernspan_tests::Answer::Hang);
    let program = program.env(ENDPOINT, receiver.url()).env("KERNSPAN_SHUTDOWN_TIMEOUT", "2s");
    let program = program.env("KERNSPAN_OUTPUT", "t.otlp:t.html");
    for mut command in [program.command(&[]), program.launcher(&[], &[])] {
        let outcome = program.finish(&mut command, "t.otlp");
        let last = outcome.succeeded().stderr.lines().last().unwrap();
        let whole =
            "kernspan: t.otlp: 10 of 10 spans exported; t.html: 10 of 10 spans exported; http";
        let lost = ": 0 of 10 spans exported, 10 lost: they did not reach a destination";
        assert!(last.starts_with(whole) && last.ends_with(lost), "{last}");
        assert!(!outcome.stderr.contains("incomplete"), "{}", outcome.stderr);
        assert_eq!(json_report(program.folder(), &["t.otlp"])["incomplete"], false);
        let page = program.folder().join("t.html");
        assert!(holds(&page, "alpha") && !holds(&page, "had not ended"));
    }
}

#[test]
fn the_status_of_a_live_process_tells_its_destinations_apart() {
    let program = Program::new(|| {
        let _session = kernspan::init().unwrap();
        drop(task!(OPS, "alpha"));
        flush();
        print!("{}", command(&["ctl", &std::process::id().to_string(), "status"]).run().stdout);
    });
    symlink("/dev/full", program.folder().join("full.otlp")).unwrap();
    let outcome = program.env("KERNSPAN_OUTPUT", "t.otlp:full.otlp").run();
    let line = "spans: t.otlp: 1 of 1 spans exported; full.otlp: 0 of 1 spans exported, 1 lost";
    assert!(outcome.succeeded().stdout.contains(line), "{}", outcome.stdout);
}
