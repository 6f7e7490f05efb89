//! The process's one session.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kernspan_model::{Cause, Counts};
use kernspan_pipeline::Engine;
pub(super) use kernspan_pipeline::{Adapter, Settings};
use kernspan_probe::resource::Source;
use kernspan_probe::setting::{GPU_VARIABLE, GpuMode};
use kernspan_probe::{os, process, sudden_exit, warn};

use super::collectors::start_collectors;
use super::{Totals, lease};

/// How long past the shutdown's deadline a program that is dying waits for it.
const EXIT_MARGIN: Duration = Duration::from_secs(1);

struct Running {
    /// `None` if the launcher's or a parent's engine serves us, or if there is no destination.
    engine: Option<Engine>,
    timeout: Duration,
}

static RUNNING: Mutex<Option<Running>> = Mutex::new(None);
/// The process that [`RUNNING`] belongs to. A forked child has a copy without the threads.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// `None` in a child that was forked while another thread held the lock.
fn running() -> Option<MutexGuard<'static, Option<Running>>> {
    let pid = std::process::id();
    if OWNER.load(Ordering::Acquire) == pid {
        return Some(RUNNING.lock().unwrap_or_else(PoisonError::into_inner));
    }
    let mut running = RUNNING.try_lock().ok()?;
    if OWNER.swap(pid, Ordering::AcqRel) != pid {
        std::mem::forget(running.take());
    }
    Some(running)
}

#[derive(Debug)]
pub(super) struct Handle {
    pid: u32,
    timeout: Duration,
    /// False if there is no destination.
    records: bool,
}

impl Handle {
    pub fn start(settings: Settings) -> Result<Self, String> {
        let running = running().filter(|running| running.is_none());
        let mut running = running.ok_or("a session is running already; shut it down first")?;
        if lease::is_lent() {
            return Err("a profile is being taken; start the session before it or after it".into());
        }
        if kernspan_probe::is_disabled() {
            let timeout = Duration::ZERO;
            *running = Some(Running { engine: None, timeout });
            return Ok(Self { pid: std::process::id(), timeout, records: false });
        }
        let resource = settings.resource().map_err(|error| error.to_string())?;
        let timeout = settings.shutdown_timeout().map_err(|error| error.to_string())?;

        choose_gpu_mode(&settings)?;

        let mut engine = None;
        if process::check_engine() {
            let has_own = !settings.outputs.is_empty() || settings.endpoint.is_some();
            if has_own || !settings.adapters.is_empty() {
                let own = if has_own { "destinations" } else { "span exporter" };
                warn(format_args!(
                    "spans go where `kernspan run` or the parent process sends them, not to this program's own {own}"
                ));
            }
            process::set_resource(Source::Session, &resource);
        } else {
            engine = start_engine(settings)?;
        }
        let records = process::is_recording();
        if records {
            start_collectors();
        }
        // Another process's engine reads on whatever becomes of us.
        if engine.is_some()
            && let Err(error) = sudden_exit::watch(|| at_exit(), timeout + EXIT_MARGIN)
        {
            warn(format_args!("a fatal signal or _exit will lose the last spans: {error}"));
        }
        *running = Some(Running { engine, timeout });

        static STOPS_AT_EXIT: AtomicBool = AtomicBool::new(false);
        if !STOPS_AT_EXIT.swap(true, Ordering::Relaxed) {
            os::at_exit(at_exit);
        }
        Ok(Self { pid: std::process::id(), timeout, records })
    }

    pub fn shutdown(self) -> Totals {
        let deadline = Instant::now() + self.timeout;
        let counts = match self.stop_if_ours() {
            Some(counts) => counts,
            None if !self.records => Some(Counts::default()),
            None => {
                let report =
                    process::request_flush(deadline.saturating_duration_since(Instant::now()));
                if report.is_none() {
                    warn(
                        "the engine did not answer before the shutdown deadline, so the counts are unknown",
                    );
                }
                report.map(Counts::from)
            }
        };
        let (complete, counts) = (counts.is_some(), counts.unwrap_or_default());
        let causes = Cause::ALL.into_iter().map(|cause| (cause.key(), counts[cause]));
        Totals {
            recorded: counts.recorded(),
            exported: counts.exported,
            folded: counts.folded,
            dropped: counts.dropped(),
            complete,
            causes: causes.filter(|(_, count)| *count > 0).collect(),
        }
    }

    /// Shuts down without asking for counts: another process's engine reads on by itself.
    pub fn abandon(self) {
        self.stop_if_ours();
    }

    /// A handle that came through a fork must not stop a session that the child started.
    fn stop_if_ours(&self) -> Option<Option<Counts>> {
        if self.pid == std::process::id() { stop() } else { None }
    }
}

/// The collectors read the variable when the program first uses a device, in child processes too.
fn choose_gpu_mode(settings: &Settings) -> Result<(), String> {
    // What an earlier session's code chose, and what the variable was before. The session's lock guards it.
    static REPLACED: Mutex<Option<[GpuMode; 2]>> = Mutex::new(None);
    let set = |mode| os::set_variable(GPU_VARIABLE, GpuMode::NAMES[mode as usize].as_ref());
    let mut replaced = REPLACED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some([ours, before]) = replaced.take()
        && ours == GpuMode::of_process()
    {
        set(before);
    }
    if let Some(ours) = settings.gpu_mode().map_err(|error| error.to_string())?
        && let before = GpuMode::of_process()
        && ours != before
    {
        *replaced = Some([ours, before]);
        set(ours);
    }
    Ok(())
}

fn start_engine(settings: Settings) -> Result<Option<Engine>, String> {
    let plan = settings.plan().map_err(|error| error.to_string())?;
    if let Err(cure) = plan.traces
        && plan.destinations().is_empty()
    {
        warn(format_args!("nothing is recorded: {cure}"));
        return Ok(None);
    }
    #[cfg(feature = "gpu")]
    if plan.keep.is_some() {
        kernspan_device::cuda::prefer_replays();
    }
    let announcement = plan.announcement();
    let engine = lease::attach(plan.start(None, false)?)?;
    announcement.into_iter().for_each(warn);
    Ok(Some(engine))
}

/// If the engine was our own, gives what it answered. The lock is held throughout, so that an exit on
/// another thread waits for the delivery.
fn stop() -> Option<Option<Counts>> {
    let mut running = running()?;
    let session = running.take()?;
    sudden_exit::finish(|| deliver(session))
}

fn deliver(Running { engine, timeout }: Running) -> Option<Option<Counts>> {
    let deadline = Instant::now() + timeout;
    #[cfg(feature = "gpu")]
    kernspan_device::drain(deadline);
    let engine = engine?;
    lease::detach();
    let summary = engine.stop(deadline.saturating_duration_since(Instant::now()));
    summary.iter().filter(|summary| !summary.counts.is_clean()).for_each(warn);
    Some(summary.map(|summary| summary.counts).filter(Counts::is_complete))
}

extern "C" fn at_exit() {
    kernspan_probe::contain_panic(stop);
}
