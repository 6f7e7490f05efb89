//! The engine's thread: accept, drain, report, sleep.

use std::io;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::reader::{Listener, Run};
use kernspan_probe::setting::FOREVER;
use kernspan_probe::{os, warn};

use crate::outlet::Outlet;
use crate::process::Process;
use crate::switchboard::Switchboard;
use crate::timeline::Timeline;
use crate::{Counts, Retention, Sink, Urgency};

/// Probes never wake the engine, since that would take a system call. At full speed a thread
/// writes about a third of the default pool in the longest sleep.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);
/// A pass over more runs than this, which is 512 KiB at most, makes the next come sooner.
const BUSY_RUNS: usize = 32;
const LOSS_REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// How an engine works, apart from its sinks.
#[derive(Default)]
pub struct Options {
    /// What chooses spans for the sinks that follow it. With none, all sampled ones are kept.
    pub retention: Option<Box<dyn Retention>>,
    /// Attributes for processes that do not set their own.
    pub resource: Vec<(String, String)>,
    /// Whether it records nothing until `kernspan ctl` says so.
    pub is_paused: bool,
}

/// A running engine.
pub struct Engine {
    address: String,
    deadline: Arc<OnceLock<Instant>>,
    thread: JoinHandle<Counts>,
}

impl Engine {
    /// Starts listening.
    pub fn start(mut sinks: Vec<Box<dyn Sink>>, options: Options) -> io::Result<Self> {
        let Options { retention, resource, is_paused } = options;
        let listener = Listener::bind()?;
        sinks.iter_mut().for_each(|sink| sink.listen_beside(listener.address()));
        let worker = Worker {
            switchboard: Switchboard::new(listener.address(), is_paused),
            listener,
            outlet: Outlet::new(sinks, retention),
            timeline: Timeline::start(),
            resource,
            processes: Vec::new(),
            departed: Counts::default(),
            run: Run::default(),
            last_loss_report: None,
            refused_a_process: false,
        };
        Ok(Self {
            address: worker.listener.address().to_owned(),
            deadline: Arc::clone(&worker.outlet.deadline),
            thread: os::spawn("kernspan-engine", || worker.serve())?,
        })
    }

    /// Where probes attach.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Ends what is still open, delivers what it can within `timeout`, and gives the counts of all
    /// processes. `None` if the engine has failed.
    pub fn stop(self, timeout: Duration) -> Option<Counts> {
        // What is left after the deadline, up to the process's exit, has to fit in as well.
        let margin = (timeout / 20).min(Duration::from_millis(150));
        self.deadline.get_or_init(|| Instant::now() + timeout.min(FOREVER) - margin);
        self.thread.thread().unpark();
        let counts = self.thread.join().ok();
        if counts.is_none() {
            warn("the engine failed, so the trace is incomplete and its counts are unknown");
        }
        counts
    }
}

struct Worker {
    listener: Listener,
    switchboard: Switchboard,
    outlet: Outlet,
    timeline: Timeline,
    resource: Vec<(String, String)>,
    processes: Vec<Process>,
    /// The counts of processes that are gone.
    departed: Counts,
    run: Run,
    /// When losses were last told of, and how many there were.
    last_loss_report: Option<(Instant, u64)>,
    refused_a_process: bool,
}

impl Worker {
    fn serve(mut self) -> Counts {
        let mut sleep = SHORTEST_SLEEP;
        let deadline = loop {
            if let Some(deadline) = self.outlet.deadline.get() {
                break *deadline;
            }
            let busy = self.pass() > BUSY_RUNS;
            let counts = self.counts();
            self.outlet.observe_counts(&counts);
            self.report_losses(&counts);
            self.serve_switchboard(&counts);
            let flushing = self.processes.iter().any(Process::awaits_flush);
            sleep = if busy { sleep / 2 } else { sleep * 2 }.clamp(SHORTEST_SLEEP, LONGEST_SLEEP);
            std::thread::park_timeout(if flushing { SHORTEST_SLEEP } else { sleep });
        };
        while self.accept() && Instant::now() < deadline {
            self.pass();
        }
        self.timeline.calibrate();
        for process in std::mem::take(&mut self.processes) {
            self.departed += process.finish(&mut self.run, &self.timeline, &mut self.outlet);
        }
        self.outlet.close(deadline, self.departed);
        self.counts()
    }

    /// True if anyone came.
    fn accept(&mut self) -> bool {
        let arrivals = self.listener.accept();
        let any = !arrivals.is_empty();
        for arrival in arrivals {
            match arrival {
                Ok(reader) => {
                    self.switchboard.greet(reader.control());
                    // A second segment from one process means that it has called `exec`.
                    self.processes.iter_mut().for_each(|known| known.retire_if_pid(reader.pid()));
                    self.processes.push(Process::new(reader, self.resource.clone()));
                }
                Err(error) if !std::mem::replace(&mut self.refused_a_process, true) => {
                    warn(format_args!("a process is not traced: {error}"));
                }
                Err(_) => {}
            }
        }
        any
    }

    /// Drains every process once, and gives how many runs that took.
    fn pass(&mut self) -> usize {
        self.accept();
        self.processes.iter_mut().for_each(Process::note_flush_request);
        let began_ns = monotonic_ns();
        self.timeline.calibrate();
        for gone in self.processes.extract_if(.., |process| process.is_gone()) {
            self.departed += gone.finish(&mut self.run, &self.timeline, &mut self.outlet);
        }
        let mut runs = 0;
        for process in &mut self.processes {
            runs += process.drain(began_ns, &mut self.run, &self.timeline, &mut self.outlet);
        }
        self.outlet.has_devices = self.processes.iter().any(Process::has_devices);
        self.outlet.tick(Urgency::Routine);
        for process in &mut self.processes {
            process.serve_flush(&mut self.outlet);
        }
        runs
    }

    fn serve_switchboard(&mut self, counts: &Counts) {
        let controls: Vec<_> = self.processes.iter().map(Process::control).collect();
        let describe = || {
            let (engine, processes) = (std::process::id(), controls.len());
            let keep = if self.outlet.has_retention() { "slow" } else { "all" };
            format!(
                "keep: {keep}\nengine: in process {engine}\nprocesses: {processes}\nspans: {counts}"
            )
        };
        if let Some(length) = self.switchboard.serve(&controls, self.outlet.has_devices, describe) {
            self.outlet.capture(length);
        }
    }

    fn counts(&self) -> Counts {
        let mut counts = self.departed;
        self.processes.iter().for_each(|process| counts += process.counts());
        self.outlet.settle(counts)
    }

    fn report_losses(&mut self, counts: &Counts) {
        let (due, told) = match self.last_loss_report {
            Some((at, told)) => (at.elapsed() >= LOSS_REPORT_INTERVAL, told),
            None => (true, 0),
        };
        if due && counts.dropped() > told {
            warn(format_args!("losing spans{}", counts.losses()));
            self.last_loss_report = Some((Instant::now(), counts.dropped()));
        }
    }
}
