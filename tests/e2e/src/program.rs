//! Runs code in a process of its own, since a process has one probe and one environment.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Output};
use std::sync::Arc;
use std::{env, thread};

use tempfile::TempDir;

use crate::Trace;

const IN_CHILD: &str = "KERNSPAN_TEST_IN_CHILD";

/// A command that inherits no tracing settings, and no proxy, from whoever runs the tests.
pub fn clean_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        let ours =
            ["OTEL_", "KERNSPAN_", "INTEL_", "CUDA_", "NVTX_", "ZE_", "TRACEPARENT", "TRACESTATE"]
                .iter()
                .any(|start| upper.starts_with(start));
        if ours && upper != "KERNSPAN_COMPONENTS" || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    // Any sleep, and any busy moment of the machine, would add spans to the trees that tests compare.
    command.env("KERNSPAN_STALLS", "off");
    command
}

/// A program to trace, in a folder of its own, which its clones share.
#[derive(Clone)]
pub struct Program {
    command: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    folder: Arc<TempDir>,
}

impl Program {
    /// The calling test again, in which only `main` runs. Call it first in the test.
    pub fn new(main: impl FnOnce()) -> Self {
        if env::var_os(IN_CHILD).is_some() {
            main();
            std::process::exit(0);
        }
        let test = thread::current().name().expect("the harness names a test's thread").to_owned();
        let executable = env::current_exe().unwrap();
        let arguments =
            ["--exact", &test, "--nocapture", "--include-ignored", "--quiet"].map(OsStr::new);
        Self::external([executable.as_os_str()].into_iter().chain(arguments)).env(IN_CHILD, "1")
    }

    /// Any command line.
    pub fn external(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let command = command.into_iter().map(Into::into).collect();
        Self { command, variables: Vec::new(), folder: Arc::new(TempDir::new().unwrap()) }
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Runs it on the software GPU, which logs to `gpu.log`.
    pub fn on_soft_gpu(self) -> Self {
        use kernspan_gpu_client::soft_gpu;
        let variables = soft_gpu::environment().unwrap_or_else(|error| panic!("{error}"));
        let program =
            variables.into_iter().fold(self, |program, (name, value)| program.env(name, value));
        program.env(soft_gpu::LOG_VARIABLE, "gpu.log")
    }

    /// Its working folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The command, with these words before it.
    pub fn command(&self, before: &[&OsStr]) -> Command {
        let mut words = before.iter().copied().chain(self.command.iter().map(OsString::as_os_str));
        let mut command = clean_command(words.next().unwrap());
        command
            .args(words)
            .current_dir(self.folder())
            .env("XDG_CACHE_HOME", self.folder().join("cache"));
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Runs it with no destination in its environment.
    pub fn run(&self) -> Outcome {
        self.finish(&mut self.command(&[]), "none")
    }

    /// Runs it with a file for its own `init()` to write.
    pub fn run_alone(&self) -> Outcome {
        self.finish(self.command(&[]).env("KERNSPAN_OUTPUT", "alone.otlp"), "alone.otlp")
    }

    /// Runs it under `kernspan run`.
    pub fn run_launched(&self) -> Outcome {
        self.finish(
            &mut self.launcher(&[], &["--no-report", "-o", "launched.jsonl"]),
            "launched.jsonl",
        )
    }

    /// The command under `kernspan run` with these options, which is itself run by `wrapper`.
    pub fn launcher(&self, wrapper: &[&str], options: &[&str]) -> Command {
        let launcher = crate::built("kernspan");
        let words = [wrapper, &[launcher.to_str().unwrap(), "run"], options, &["--"]].concat();
        self.command(&words.into_iter().map(OsStr::new).collect::<Vec<_>>())
    }

    /// Runs it both ways.
    pub fn run_both(&self) -> [Outcome; 2] {
        [self.run_alone(), self.run_launched()]
    }

    /// Runs one of its commands, which writes its trace to `file`.
    pub fn finish(&self, command: &mut Command, file: &str) -> Outcome {
        self.outcome(command.output().unwrap(), file)
    }

    /// The same for one that has ended.
    pub fn outcome(&self, output: Output, file: &str) -> Outcome {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let (start_lines, rest): (Vec<_>, Vec<_>) = stderr
            .split_inclusive('\n')
            .partition(|line| line.starts_with("kernspan: tracing to "));
        Outcome {
            status: output.status,
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            start_lines: start_lines.concat(),
            stderr: rest.concat(),
            file: self.folder().join(file),
            _folder: Arc::clone(&self.folder),
        }
    }
}

/// What a run left.
#[derive(Debug)]
pub struct Outcome {
    /// How it ended.
    pub status: ExitStatus,
    /// Its output.
    pub stdout: String,
    /// The lines with which each engine starts.
    pub start_lines: String,
    /// Its and the launcher's other messages.
    pub stderr: String,
    file: PathBuf,
    _folder: Arc<TempDir>,
}

impl Outcome {
    /// Asserts that the program, with all its own assertions, succeeded.
    #[track_caller]
    pub fn succeeded(&self) -> &Self {
        assert!(self.status.success(), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }

    /// The trace of a program that succeeded.
    #[track_caller]
    pub fn trace(&self) -> Trace {
        self.succeeded().trace_so_far()
    }

    /// The trace, however the program ended.
    pub fn trace_so_far(&self) -> Trace {
        Trace::read(&self.file)
    }

    /// The trace file as text.
    pub fn text(&self) -> String {
        std::fs::read_to_string(&self.file).unwrap()
    }

    /// Asserts that exactly one line of stderr has `text`.
    #[track_caller]
    pub fn said_once(&self, text: &str) -> &Self {
        let lines = self.stderr.lines().filter(|line| line.contains(text)).count();
        assert_eq!(lines, 1, "lines with {text:?} in:\n{}", self.stderr);
        self
    }

    /// What follows `key=` on a line of stdout.
    #[track_caller]
    pub fn printed(&self, key: &str) -> &str {
        let value = self.stdout.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        value.unwrap_or_else(|| panic!("no {key}= in:\n{}\n{}", self.stdout, self.stderr))
    }
}
