//! `kernspan ctl`: requests for the engine of a live process.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use kernspan_pipeline::{CONTROL_SUFFIX, REFUSAL_PREFIX};
use kernspan_probe::process::ENGINE_VARIABLE;
use kernspan_probe::{os, printable, warn};

use crate::Failure;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Pause, resume or question the tracing of a live process of yours
///
/// Under `kernspan run`, it acts on all the launcher's processes, whichever of them PID is.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernspan ctl 4242 status
  kernspan ctl 4242 capture 10")]
pub struct Ctl {
    /// A traced process, or its launcher
    pid: u32,

    #[command(subcommand)]
    request: Request,
}

#[derive(clap::Subcommand)]
enum Request {
    /// Record nothing until `resume`
    Pause,
    /// Record again
    Resume,
    /// Record and keep everything for a while, then go back to how it was
    ///
    /// With --gpu steps or auto, every kernel is recorded meanwhile. If a process cannot do that, it says
    /// why and exits with 1.
    Capture {
        /// For how long
        #[arg(value_parser = seconds)]
        seconds: Duration,
    },
    /// Show whether it records, and its counts so far
    Status,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim_end_matches('s').parse().ok().filter(|seconds| *seconds > 0.0);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("it must be a number above 0")
}

impl Ctl {
    /// Gives the status to exit with.
    pub fn execute(self) -> Result<u8, Failure> {
        let pid = self.pid;
        let fail = |message| Failure { message, status: 1 };
        let stream = connect(pid).map_err(|why| fail(format!("process {pid} {why}")))?;
        let request = match self.request {
            Request::Pause => "pause".to_owned(),
            Request::Resume => "resume".to_owned(),
            Request::Capture { seconds } => format!("capture {}", seconds.as_millis()),
            Request::Status => "status".to_owned(),
        };
        let answer = ask(stream, &request).map_err(|_| {
            fail(format!("the engine of process {pid} did not answer; is it stopped?"))
        })?;
        let (refusals, status): (Vec<_>, Vec<_>) =
            answer.iter().partition(|it| it.starts_with(REFUSAL_PREFIX));
        // A closed pipe is the reader's choice.
        let _ = status.iter().try_for_each(|line| writeln!(io::stdout(), "{}", printable(line)));
        refusals.iter().for_each(|line| warn(printable(&line[REFUSAL_PREFIX.len()..])));
        Ok((!refusals.is_empty()).into())
    }
}

fn ask(mut stream: UnixStream, request: &str) -> io::Result<Vec<String>> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(format!("{request}\n").as_bytes())?;
    let lines = BufReader::new(stream)
        .lines()
        .take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let lines: Vec<_> = lines.collect::<io::Result<_>>()?;
    if lines.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(lines) }
}

/// The engine is in the process, or in its launcher. Servers that set their title overwrite the
/// environment that /proc shows, so the launcher is also looked for among the ancestors.
fn connect(pid: u32) -> Result<UnixStream, &'static str> {
    let own = control_sockets_in(pid).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => "does not exist",
        _ => "cannot be looked into; it must be one of yours",
    })?;
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let environment = String::from_utf8_lossy(&environment);
    let named = environment
        .split('\0')
        .filter_map(|entry| entry.strip_prefix(ENGINE_VARIABLE)?.strip_prefix('='));
    let ancestors = os::ancestors(pid);
    let addresses =
        (own.into_iter().chain(named.map(|engine| format!("{engine}{CONTROL_SUFFIX}"))))
            .chain(ancestors.flat_map(|pid| control_sockets_in(pid).unwrap_or_default()));
    let mut streams = addresses.filter_map(|name| {
        UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).ok()?).ok()
    });
    let stream =
        streams.next().ok_or("is not traced by kernspan, or is in another network namespace")?;
    os::is_same_user(&stream).then_some(stream).ok_or("is traced by another user")
}

/// The addresses of the control sockets that a process has open.
fn control_sockets_in(pid: u32) -> io::Result<Vec<String>> {
    let open = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
    let open: Vec<_> = open.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
    let sockets = fs::read(format!("/proc/{pid}/net/unix"))?;
    let sockets = String::from_utf8_lossy(&sockets);
    let addresses = sockets.lines().filter_map(|line| {
        let mut columns = line.split_whitespace().skip(6);
        let (inode, name) = (columns.next()?, columns.next()?.strip_prefix('@')?);
        let is_ours = name.starts_with("kernspan-") && name.ends_with(CONTROL_SUFFIX);
        (is_ours && open.contains(&format!("socket:[{inode}]").into())).then(|| name.to_owned())
    });
    Ok(addresses.collect())
}
