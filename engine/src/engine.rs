//! The engine's thread: accept, drain, report, sleep.

use std::io;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::reader::{Listener, Run};
use kernspan_probe::setting::FOREVER;
use kernspan_probe::{contain_panic, os, warn};

use crate::counts::Blemish;
use crate::outlet::Outlet;
use crate::pace::Pace;
use crate::process::Process;
use crate::resource::Defaults;
use crate::switchboard::Switchboard;
use crate::timeline::Timeline;
use crate::{Counts, Retention, Sink, Urgency};

const LOSS_REPORT_INTERVAL: Duration = Duration::from_secs(10);
/// How long an engine that has failed waits for what its sinks have queued.
const SALVAGE_TIME: Duration = Duration::from_secs(2);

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
    thread: JoinHandle<Option<Counts>>,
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
            resource: Defaults::new(resource),
            processes: Vec::new(),
            departed: Counts::default(),
            run: Run::default(),
            last_loss_report: None,
            told_of_jump: false,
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
        Listener::wake(&self.address);
        let counts = self.thread.join().ok().flatten();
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
    resource: Defaults,
    processes: Vec<Process>,
    /// The counts of processes that are gone.
    departed: Counts,
    run: Run,
    /// When losses were last told of, and how many there were.
    last_loss_report: Option<(Instant, u64)>,
    told_of_jump: bool,
}

impl Worker {
    /// `None` after a panic, which ends the tracing but never the program.
    fn serve(mut self) -> Option<Counts> {
        let counts = contain_panic(|| Some(self.serve_until_stopped()));
        if counts.is_none() {
            warn("the engine has failed, so tracing stops here; the program goes on");
            // That tells them to stop writing.
            self.processes.clear();
            self.outlet.salvage(Instant::now() + SALVAGE_TIME);
        }
        counts
    }

    fn serve_until_stopped(&mut self) -> Counts {
        let mut pace = Pace::new();
        let deadline = loop {
            if let Some(deadline) = self.outlet.deadline.get() {
                break *deadline;
            }
            let runs = self.pass();
            let counts = self.counts();
            self.outlet.observe_counts(&counts);
            self.report_losses(&counts);
            self.serve_switchboard(&counts);
            self.listener.wait(pace.sleep_after(runs, &self.processes));
        };
        // Only those that wait by now: workers that linger could bring new ones without end.
        self.accept();
        while self.listener.has_more() && Instant::now() < deadline {
            self.pass();
        }
        self.calibrate();
        for process in std::mem::take(&mut self.processes) {
            self.departed += process.finish(&mut self.run, &self.timeline, &mut self.outlet);
        }
        self.outlet.close(deadline, self.departed);
        self.counts()
    }

    fn calibrate(&mut self) {
        let has_jumped = !self.timeline.calibrate() && self.processes.iter().any(Process::uses_tsc);
        if has_jumped && !std::mem::replace(&mut self.told_of_jump, true) {
            warn(
                "the processor's clock has jumped, as after a suspend; spans around a jump have wrong times",
            );
        }
    }

    fn accept(&mut self) {
        for arrival in self.listener.accept() {
            match arrival {
                Ok(reader) => {
                    self.switchboard.greet(reader.control());
                    // A second segment from one process means that it has called `exec`.
                    self.processes.iter_mut().for_each(|known| known.retire_if_pid(reader.pid()));
                    let process = Process::new(reader, &self.resource, &mut self.processes);
                    self.processes.push(process);
                }
                Err(error) => {
                    self.departed[Blemish::TurnedAway] += 1;
                    if self.departed[Blemish::TurnedAway] == 1 {
                        warn(format_args!("a process is not traced: {error}"));
                    }
                }
            }
        }
    }

    /// Drains every process once, and gives how many runs that took.
    fn pass(&mut self) -> usize {
        self.accept();
        self.processes.iter_mut().for_each(Process::note_flush_request);
        let began_ns = monotonic_ns();
        self.calibrate();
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
