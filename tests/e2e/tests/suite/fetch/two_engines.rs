//! A front end and a model worker, each under a launcher of its own, as if on two hosts.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use kernspan::{Member, SpanContext, batch, span, task};
use kernspan_tests::Program;

use super::{command, explain, verdict};
use crate::{OPS, PATIENT, PHASES, wait_within};

/// The front end's. Both must stay text in a query.
const SERVICE: &str = r#"front "end" \ é&q=1"#;
const ROOT: &str = r#"GET "/x" } || { \"#;
const USUAL: Duration = Duration::from_millis(4);
const SLOW: Duration = Duration::from_millis(600);
/// Each slow request's `case`, and its first cause.
const CASES: [(&str, &str); 4] = [
    ("tokenize", "host: tokenize"),
    ("step", "host: attention"),
    ("mate", "batch_mate: 900-token prefill"),
    ("large", "host: lookup"),
];

/// What the two engines wrote and sent.
#[derive(Clone, prost::Message)]
pub struct Run {
    /// The OTLP file of each.
    #[prost(bytes = "vec", repeated, tag = 1)]
    pub files: Vec<Vec<u8>>,
    /// The trace of each of [`CASES`], and then that of an ordinary request.
    #[prost(string, repeated, tag = 2)]
    pub traces: Vec<String>,
}

/// Call it first in the test.
pub fn program() -> Program {
    Program::new(|| if std::env::var_os("IS_WORKER").is_some() { worker() } else { front_end() })
}

fn front_end() {
    wait_within(PATIENT, "the worker listens", || Path::new("listening").exists());
    let mut worker = BufReader::new(UnixStream::connect("socket").unwrap());
    let mut serve = |case: &str| {
        let request = span!(PHASES, ROOT);
        let context = request.context().unwrap();
        let tokenize = task!(parent: context, PHASES, "tokenize");
        sleep(if case == "tokenize" { SLOW } else { USUAL });
        drop(tokenize);
        let mate = (case == "mate").then(|| span!(PHASES, "long prompt"));
        let mate_context = mate.as_ref().and_then(|it| it.context()).unwrap_or(context);
        writeln!(worker.get_ref(), "{case} {context} {mate_context}").unwrap();
        worker.read_line(&mut String::new()).unwrap();
        println!("{case}={}", &context.to_string()[3..35]);
    };
    (0..30).for_each(|_| serve("usual"));
    for (case, _) in CASES {
        (0..6).for_each(|_| serve("usual"));
        serve(case);
    }
    serve("last");
}

fn worker() {
    let listener = UnixListener::bind("socket").unwrap();
    std::fs::write("listening", "").unwrap();
    let (front_end, _) = listener.accept().unwrap();
    for file in ["socket", "listening"] {
        std::fs::remove_file(file).unwrap();
    }
    for line in BufReader::new(&front_end).lines().map(Result::unwrap) {
        let [case, own, mate] = Vec::from_iter(line.split(' '))[..] else { panic!("{line}") };
        generate(case, [own, mate].map(|it| it.parse().unwrap()));
        writeln!(&front_end).unwrap();
    }
}

fn generate(case: &str, [own, mate]: [SpanContext; 2]) {
    let step = |members: &[Member], name: &str, tokens: u32, time| {
        let _step = batch!(members: members, PHASES, name, tokens = tokens);
        let _op = task!(OPS, "attention");
        sleep(time);
    };
    let request = span!(parent: own, PHASES, "generate");
    let mut members = vec![Member::queued(&PHASES, &request)];
    step(&members, "prefill", 30, USUAL);
    step(&members, "decode", 1, if case == "step" { SLOW } else { USUAL });
    let mate = (case == "mate").then(|| span!(parent: mate, PHASES, "generate"));
    if let Some(mate) = &mate {
        members.push(Member::queued(&PHASES, mate));
        step(&members, "prefill", 901, SLOW);
    }
    step(&members, "decode", 1, USUAL);
    let _finish = task!(parent: request.context().unwrap(), PHASES, "detokenize");
    // The slow one is in neither the first part of its trace nor the last.
    let pieces =
        || (0..if case == "large" { 150 } else { 1 }).for_each(|_| drop(task!(OPS, "piece")));
    pieces();
    let lookup = task!(OPS, "lookup");
    sleep(if case == "large" { SLOW } else { USUAL });
    drop(lookup);
    pieces();
}

impl Run {
    /// Runs both with this `--keep`.
    pub fn of(program: &Program, keep: &str, endpoint: &str) -> Self {
        let launcher = |name: &str, service: &str| {
            let options = ["--no-report", "--keep", keep, "--endpoint", endpoint, "-o"];
            let mut command =
                program.launcher(&[], &[&options[..], &[&format!("{name}.otlp")]].concat());
            command.env("OTEL_SERVICE_NAME", service).env("KERNSPAN_TRACE_SPANS", "100");
            command.env("OTEL_RESOURCE_ATTRIBUTES", format!("host.name={name}-0"));
            // A learned threshold would also keep whatever a busy machine delays.
            command.env("KERNSPAN_SLOW_OVER", "400ms").env("KERNSPAN_SHUTDOWN_TIMEOUT", "60s");
            command
        };
        let mut worker = launcher("worker", "worker").env("IS_WORKER", "1").spawn().unwrap();
        let front = program.finish(&mut launcher("front", SERVICE), "front.otlp");
        assert!(worker.wait().unwrap().success());
        let cases = CASES.iter().map(|(case, _)| *case).chain(["last"]);
        let read = |name| std::fs::read(program.folder().join(name)).unwrap();
        Self {
            traces: cases.map(|case| front.succeeded().printed(case).to_owned()).collect(),
            files: ["front.otlp", "worker.otlp"].map(read).into(),
        }
    }

    /// The trace of one of [`CASES`].
    pub fn trace(&self, case: &str) -> &str {
        &self.traces[CASES.iter().position(|it| it.0 == case).unwrap_or(CASES.len())]
    }

    /// Asserts that each slow request has its cause, from the backend as from the files.
    pub fn assert_causes(&self, backend: &[&str]) {
        for (case, cause) in CASES {
            let from_files = explain(&["0.otlp", "1.otlp"], self.trace(case));
            for (index, file) in self.files.iter().enumerate() {
                std::fs::write(from_files.folder().join(format!("{index}.otlp")), file).unwrap();
            }
            let fetched = explain(backend, self.trace(case)).run();
            assert_eq!(verdict(&fetched), verdict(&from_files.run()), "{}", fetched.stderr);
            assert_eq!(verdict(&fetched).1, cause);
            assert!(!fetched.stderr.contains("Incomplete"), "{}", fetched.stderr);
            assert!(!fetched.stderr.contains("ran cold"), "{}", fetched.stderr);
        }
    }

    /// Waits until the backend has all of the last request.
    pub fn wait_for(&self, backend: &[&str]) {
        kernspan_tests::eventually(|| {
            let save = command(&[&["convert"], backend, &[self.trace("last"), "t.jsonl"]].concat());
            let stderr = save.run().stderr;
            let is_whole = stderr.contains("spans written") && !stderr.contains("Incomplete");
            if is_whole { Ok(()) } else { Err(stderr) }
        });
    }
}
