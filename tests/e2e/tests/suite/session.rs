//! `init()`, its settings and `shutdown()`.

use std::fs;

use kernspan::{span, task};
use kernspan_tests::{Program, Trace};

use crate::{OPS, in_session};

#[test]
fn the_builder_overrides_the_environment() {
    let program = Program::new(|| {
        let builder = kernspan::builder().output("a.jsonl").output("b.OTLP").output("./a.jsonl");
        let _session =
            builder.service_name("embedder").resource_attribute("zone", "code").init().unwrap();
        drop(task!(OPS, "op"));
        println!("pid={}", std::process::id());
    })
    .env("OTEL_SERVICE_NAME", "ignored")
    .env("OTEL_RESOURCE_ATTRIBUTES", "zone=variable,team=search%20infra");

    let check = |trace: Trace, pid: &str| {
        let resource = &trace.one("op").resource;
        assert_eq!(
            [&resource["service.name"], &resource["zone"], &resource["team"]],
            ["embedder", "code", "search infra"]
        );
        assert_eq!(resource["process.pid"].to_string(), pid);
        assert_eq!(
            resource["host.name"],
            fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim()
        );
    };
    // Under the launcher its destinations win, and the process keeps its resource.
    let launched = program.run_launched();
    check(
        launched.said_once("not to this program's own destinations").trace(),
        launched.printed("pid"),
    );
    assert!(!program.folder().join("a.jsonl").exists());

    let alone = program.run_alone();
    for file in ["a.jsonl", "b.OTLP"] {
        check(Trace::read(&program.folder().join(file)), alone.succeeded().printed("pid"));
    }
    assert!(!program.folder().join("alone.otlp").exists());
}

#[test]
fn with_no_destination_init_says_so() {
    in_session(|| drop(task!(OPS, "op")))
        .run()
        .succeeded()
        .said_once("nothing is recorded: set KERNSPAN_OUTPUT");
}

#[test]
fn a_bad_setting_is_named_and_empties_no_file() {
    let program = Program::new(|| {
        fs::write("old.otlp", "an earlier trace").unwrap();
        let keep = || kernspan::builder().output("old.otlp");
        for (builder, message) in [
            (
                keep().output("trace.txt"),
                "cannot write trace.txt: a trace file's name must end in .otlp, .jsonl",
            ),
            (keep().output("missing/t.otlp"), "cannot write missing/t.otlp: No such file"),
            (keep().endpoint("ftp://127.0.0.1"), "the endpoint must start with http://"),
        ] {
            let error = builder.init().unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
        assert_eq!(fs::read_to_string("old.otlp").unwrap(), "an earlier trace");
        let _first = keep().init().unwrap();
        assert!(kernspan::init().unwrap_err().to_string().contains("running already"));
    });
    program.run().succeeded();
}

#[test]
fn exit_delivers_what_was_recorded_and_marks_what_was_open() {
    let program = Program::new(|| {
        let _session = kernspan::init().unwrap();
        let _open = (task!(OPS, "open task"), span!(OPS, "open span"));
        drop(task!(OPS, "done"));
        std::process::exit(3);
    });
    for outcome in program.run_both() {
        assert_eq!(outcome.said_once("spans that never ended: 2").status.code(), Some(3));
        let trace = outcome.trace_so_far();
        assert_eq!(trace.shape(), "open task(open span, done)");
        let unfinished =
            trace.spans.iter().map(|span| span.attributes["kernspan.unfinished"] == true);
        assert_eq!(unfinished.collect::<Vec<_>>(), [true, true, false]);
        assert!(trace.one("open task").end >= trace.one("done").end);
    }
}

#[test]
fn sessions_can_follow_each_other_with_markers_open_across_them() {
    let program = Program::new(|| {
        let before = task!(OPS, "before any session");
        let first = kernspan::builder().output("first.otlp").init().unwrap();
        let straddling = (task!(OPS, "straddling"), span!(OPS, "straddling span"));
        assert_eq!(first.shutdown().exported, 2);
        drop(task!(OPS, "between"));
        let second = kernspan::builder().output("second.otlp").init().unwrap();
        drop(task!(OPS, "child"));
        drop((straddling, before));
        drop(task!(OPS, "root"));
        assert_eq!(second.shutdown().exported, 2);
    });
    program.run().succeeded();
    let [first, second] =
        ["first.otlp", "second.otlp"].map(|file| Trace::read(&program.folder().join(file)));
    assert_eq!(second.shape(), "^child, root");
    assert_eq!(second.one("child").parent, first.one("straddling").id);
}

#[test]
fn init_works_inside_a_running_tokio_runtime() {
    let program = Program::new(|| {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let session = kernspan::init().unwrap();
            tokio::spawn(async { drop(task!(OPS, "op")) }).await.unwrap();
            assert_eq!(session.shutdown().exported, 1);
        });
    });
    assert_eq!(program.run_alone().trace().shape(), "op");
}

#[test]
fn under_the_launcher_markers_need_no_init() {
    assert_eq!(Program::new(|| drop(task!(OPS, "op"))).run_launched().trace().shape(), "op");
}

#[test]
fn with_a_launcher_of_another_version_init_uses_its_own_engine() {
    let program = in_session(|| drop(task!(OPS, "op"))).env("KERNSPAN_ENGINE", "kernspan-v0-1234");
    assert_eq!(program.run_alone().said_once("cannot talk to each other").trace().shape(), "op");
}

#[test]
fn a_file_size_limit_gives_an_error_and_no_signal() {
    let program = Program::new(|| {
        let limit = libc::rlimit { rlim_cur: 1 << 20, rlim_max: 1 << 20 };
        // SAFETY: the pointer is to a live `rlimit`.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
        println!("error={}", kernspan::init().unwrap_err());
    });
    assert!(
        program
            .run_alone()
            .succeeded()
            .printed("error")
            .starts_with("cannot set up shared memory: File too large")
    );
}

#[test]
fn neither_a_child_nor_a_later_session_empties_the_file() {
    let program = Program::new(|| {
        if std::env::var_os("WORKER").is_some() {
            let _session = kernspan::init().unwrap();
            return drop(task!(OPS, "worker"));
        }
        for name in ["first", "second"] {
            let _session = kernspan::init().unwrap();
            drop(task!(OPS, name));
        }
        let _session = kernspan::init().unwrap();
        let mut worker = crate::this_test_again().env("WORKER", "1").spawn().unwrap();
        println!("worker={}", worker.id());
        assert!(worker.wait().unwrap().success());
    });
    let outcome = program.run_alone();
    assert_eq!(outcome.said_once("another process is writing").trace().shape(), "first, second");
    let workers_file = program.folder().join(format!("alone-{}.otlp", outcome.printed("worker")));
    assert_eq!(Trace::read(&workers_file).shape(), "worker");
}

#[test]
fn counts_that_the_engine_did_not_give_are_not_passed_off_as_clean() {
    let program = Program::new(|| {
        let session = kernspan::builder()
            .shutdown_timeout(std::time::Duration::from_millis(50))
            .init()
            .unwrap();
        crate::with_launcher_stopped(|| assert!(!session.shutdown().complete));
    });
    program.run_launched().succeeded().said_once("the counts are unknown");
}
