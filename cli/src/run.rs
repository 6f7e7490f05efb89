//! `kernspan run`: the engine, with a program beneath it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use kernspan_analysis::{Profiler, Window};
use kernspan_device::cuda;
use kernspan_pipeline::Settings;
use kernspan_probe::setting::{GPU_VARIABLE, GpuMode};
use kernspan_probe::{contain_panic, domains, os, warn};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};

use crate::convert::PerfettoOptions;
use crate::library::Library;
use crate::notify::Relay;
use crate::program::{self, Program};
use crate::signals::Forwarder;
use crate::{Failure, integrations};

/// Run a program, and trace it and its child processes
///
/// The program's input, output and exit status are left alone. With no destination, the trace goes
/// to kernspan-PROGRAM-PID.otlp. At the end, the profile is printed on stderr.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernspan run --keep slow --gpu auto -o trace.otlp -- vllm serve MODEL
  kernspan run -o trace.html -o trace.jsonl -- python infer.py
  kernspan run --endpoint http://localhost:4318 -- ./server")]
pub struct Run {
    /// Write a trace file, .otlp, .jsonl, .pftrace or .html, perhaps with .gz or .zst; may be
    /// repeated [env: KERNSPAN_OUTPUT]
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,

    /// Send spans to an OTLP receiver; port 4317 means gRPC [env: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,

    /// Keep every span, or all the detail only of slow and failed requests [env: KERNSPAN_KEEP]
    #[arg(long, value_name = "MODE", value_parser = ["all", "slow"], ignore_case = true)]
    keep: Option<String>,

    /// With --keep slow: a fixed limit, such as 250ms, in place of the moving p99
    /// [env: KERNSPAN_SLOW_OVER]
    #[arg(long, value_name = "TIME")]
    slow_over: Option<String>,

    /// With --keep slow: allow for a request's size, which is this field of its root; give several with
    /// commas, as in tokens_in,tokens_out
    /// [env: KERNSPAN_SIZE_FIELD]
    #[arg(long, value_name = "FIELD")]
    size_field: Option<String>,

    /// Record nothing until `kernspan ctl PID resume` or `capture`
    #[arg(long)]
    paused: bool,

    /// Send the receiver metrics too, which count every span [env: KERNSPAN_METRICS]
    #[arg(long)]
    metrics: bool,

    /// Record only these domains and those beneath them, as in ov::phases,llm::*::gpu; a pattern
    /// after a - is left out [env: KERNSPAN_DOMAINS]
    #[arg(long, value_name = "PATTERNS", allow_hyphen_values = true)]
    domains: Option<String>,

    /// Python's integrations to use, as in vllm or asgi,torch; a name after a - is left out; all also
    /// applies them to a program with markers of its own; none patches nothing
    /// [env: KERNSPAN_INTEGRATIONS]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true, value_parser = integrations::parse)]
    integrations: Option<String>,

    /// What to record of a GPU: every kernel; only the device time of steps, with kernels during `kernspan
    /// ctl PID capture`; the same with kernels also when steps become slow, for production; or nothing
    /// [default: kernels] [env: KERNSPAN_GPU]
    #[arg(long, value_name = "MODE", value_parser = GpuMode::NAMES, ignore_case = true)]
    gpu: Option<String>,

    /// With --gpu kernels: give a CUDA graph a span for each kernel or, far cheaper, for each replay, which is the
    /// default with --keep slow [env: KERNSPAN_CUDA_GRAPHS]
    #[arg(long, value_name = "UNIT", value_parser = ["kernels", "replays"])]
    cuda_graphs: Option<String>,

    #[command(flatten)]
    perfetto: PerfettoOptions,

    /// Do not print the profile at the end
    #[arg(long)]
    no_report: bool,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Run {
    /// Gives the status to exit with.
    pub fn execute(self) -> Result<u8, Failure> {
        let (program, arguments) = self.command.split_first().ok_or("no program was named")?;
        let program = Path::new(program);
        if let Some(patterns) = &self.domains {
            domains::check(patterns).map_err(|expected| format!("--domains must be {expected}"))?;
        }
        // Before the files are opened, so that a typing error does not cost an earlier trace.
        if which::which(program).is_err() {
            let exists = program.components().count() > 1 && program.exists();
            let cause =
                if exists { io::ErrorKind::PermissionDenied } else { io::ErrorKind::NotFound };
            return Err(cannot_run(program, cause.into()));
        }

        let mut command = Command::new(program);
        command.args(arguments);
        if kernspan_probe::is_disabled() {
            warn("OTEL_SDK_DISABLED is true, so the program runs untraced");
            return Err(cannot_run(program, program::exec(command)));
        }

        let mut settings =
            Settings { outputs: self.output, endpoint: self.endpoint, ..Settings::default() };
        self.perfetto.apply(&mut settings);
        let tunes_keeping = self.slow_over.is_some() || self.size_field.is_some();
        let flags = [
            ("KERNSPAN_METRICS", self.metrics.then(|| "true".to_owned())),
            ("KERNSPAN_KEEP", self.keep),
            (GPU_VARIABLE, self.gpu.clone()),
            ("KERNSPAN_SLOW_OVER", self.slow_over),
            ("KERNSPAN_SIZE_FIELD", self.size_field),
        ];
        settings
            .variables
            .extend(flags.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
        let timeout = settings.shutdown_timeout()?;
        let mut plan = settings.plan()?;
        if tunes_keeping && plan.keep.is_none() {
            return Err("--slow-over and --size-field need --keep slow".into());
        }
        let prefers_replays = plan.keep.is_some() && os::variable(cuda::GRAPHS_VARIABLE).is_none();
        let library = Library::place()
            .map_err(|error| format!("cannot unpack the injected library: {error}"))?;
        if let Some(graphs) = self.cuda_graphs.or(prefers_replays.then(|| "replays".to_owned())) {
            command.env(cuda::GRAPHS_VARIABLE, graphs);
        }
        command.envs(self.gpu.map(|mode| (GPU_VARIABLE, mode)));
        let mut choices = Vec::from_iter(self.paused.then_some("--paused"));
        for (flag, variable, value) in [
            ("--domains", domains::VARIABLE, self.domains),
            ("--integrations", integrations::VARIABLE, self.integrations),
        ] {
            choices
                .extend(value.as_ref().map(|_| flag).or(os::variable(variable).map(|_| variable)));
            command.envs(value.map(|value| (variable, value)));
        }
        crate::tools::inject(&mut command, program, &library);
        let relay = Relay::bind(&mut command);
        let siblings = program::children();
        let witnesses = crate::witness::start(library.witness_path(), &self.command);
        let mut child =
            Program::fork(command, siblings).map_err(|error| cannot_run(program, error))?;
        allow_many_processes();

        let default_file =
            plan.destinations().is_empty().then(|| default_file_name(program, child.pid()));
        plan.files.extend(default_file.clone());
        let (destinations, announcement) = (plan.destinations(), plan.announcement());
        let (profiler, profile) = Profiler::sink(Window::LIVE);
        let engine = plan.start((!self.no_report).then_some(profiler), self.paused)?;

        // After the files are open, since a name may be a link to /dev/stdout.
        program::release_inherited();
        let start = || -> Result<_, Failure> {
            let signals = Forwarder::install(child.pid(), witnesses)
                .map_err(|error| format!("cannot handle signals: {error}"))?;
            let relay = relay.map(|relay| relay.start(child.pid())).transpose();
            let relay = relay.map_err(|error| format!("cannot relay to systemd: {error}"))?;
            announcement.iter().for_each(warn);
            if self.paused {
                warn(format_args!("paused until `kernspan ctl {} resume`", child.pid()));
            }
            child.start(engine.address()).map_err(|error| cannot_run(program, error))?;
            Ok((signals, relay))
        };
        let (mut signals, relay) = match start() {
            Ok(started) => started,
            Err(failure) => {
                engine.cancel();
                // In a container the id repeats, so the name may be an earlier trace's.
                let unused = default_file.filter(|it| it.metadata().is_ok_and(|it| it.len() == 0));
                unused.into_iter().for_each(|unused| drop(fs::remove_file(unused)));
                return Err(failure);
            }
        };

        let status = signals.forward_until_exit();
        child.report_survivors();
        drop(relay);
        if let Some(summary) = engine.stop(timeout) {
            contain_panic(|| profile.try_iter().for_each(crate::report::print_at_end));
            if summary.counts.recorded() == 0 {
                warn(integrations::advice(program, &choices, summary.has_python));
            } else if !summary.has_python && choices.is_empty() {
                integrations::lack_of_wheel(&self.command).into_iter().for_each(warn);
            }
            warn(summary.line(&destinations.join(", ")));
        }
        let status =
            status.map_err(|error| format!("cannot wait for {}: {error}", program.display()))?;
        Ok(signals.end_as(status))
    }
}

/// The engine holds a descriptor for each traced process. The program keeps the limit that it got.
fn allow_many_processes() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

fn default_file_name(program: &Path, pid: Pid) -> PathBuf {
    format!("kernspan-{:.60}-{pid}.otlp", program.file_name().unwrap_or_default().to_string_lossy())
        .into()
}

/// With the statuses that shells give.
fn cannot_run(program: &Path, error: io::Error) -> Failure {
    let (cause, status) = match error.kind() {
        io::ErrorKind::NotFound => ("no such program".to_owned(), 127),
        _ => (error.to_string(), 126),
    };
    Failure { message: format!("cannot run {}: {cause}", program.display()), status }
}
