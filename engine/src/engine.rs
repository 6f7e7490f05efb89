//! The engine's thread: accept, drain, report, sleep.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use kernspan_model::{Anomaly, Counts, Destination, TailSampling, Traced, Urgency};
use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::os::Connection;
use kernspan_probe::reader::{Listener, Run};
use kernspan_probe::window::{Offer, Wish};
use kernspan_probe::{SpanContext, contain_panic, setting, warn};

use crate::cards::Cards;
use crate::control::{ControlServer, REFUSAL_PREFIX};
use crate::poll_interval::PollInterval;
use crate::process::Process;
use crate::resource::Defaults;
use crate::shutdown::{GRACE, Job, Shutdown};
use crate::sink_set::SinkSet;
use crate::summary::Summary;
use crate::timeline::Timeline;
use crate::watcher::Watcher;
use crate::windows::Windows;

const LOSS_REPORT_INTERVAL: Duration = Duration::from_secs(10);
/// How long an engine that has failed waits for what its sinks have queued.
const SALVAGE_TIME: Duration = Duration::from_secs(2);

/// A busy process usually opens a window so soon after it is asked to.
const WINDOW_DELAY: Duration = Duration::from_millis(150);

/// How an engine works, apart from its sinks.
#[derive(Default)]
pub struct Options {
    /// With none, the spans of all sampled traces are kept.
    pub tail_sampler: Option<Box<dyn TailSampling>>,
    /// Where the control socket hands the clients that ask for a profile.
    pub profile_clients: Option<SyncSender<Connection>>,
    /// Attributes for processes that do not set their own.
    pub resource: Vec<(String, String)>,
    /// Whether it records nothing until `kernspan ctl` says so.
    pub is_paused: bool,
    /// Whether it records stalls of the host.
    pub records_stalls: bool,
    /// Whether it samples the clocks and other state of GPUs.
    pub samples_cards: bool,
    /// The share of the time in steps that the windows of `--gpu auto` may cost.
    pub window_budget: f64,
}

/// A running engine.
pub struct Engine {
    address: String,
    sinks: Arc<SinkSet>,
    job: Job,
}

impl Engine {
    /// Starts listening.
    pub fn start(destinations: Vec<Destination>, options: Options) -> io::Result<Self> {
        let Options {
            tail_sampler,
            profile_clients,
            resource,
            is_paused,
            records_stalls,
            samples_cards,
            window_budget,
        } = options;
        let listener = Listener::bind()?;
        let worker = Worker {
            control: ControlServer::new(listener.address(), is_paused, profile_clients),
            listener,
            sinks: Arc::new(SinkSet::new(destinations, tail_sampler)),
            timeline: Timeline::start(),
            resource: Defaults::new(resource),
            processes: Vec::new(),
            departed: Counts::default(),
            run: Run::default(),
            watcher: Watcher::new(records_stalls),
            cards: Cards::new(samples_cards),
            windows: Windows::new(window_budget),
            last_loss_report: None,
            has_warned_of_jump: false,
        };
        worker.sinks.flow().counts = Some(unread(Counts::default(), 0));
        Ok(Self {
            address: worker.listener.address().to_owned(),
            sinks: Arc::clone(&worker.sinks),
            job: Job::start("kernspan-engine", || worker.serve())?,
        })
    }

    /// Where probes attach.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Ends what is still open, delivers what it can within `timeout`, and gives the counts of all
    /// processes. A tail sampler or a sink that is stuck is left behind. `None` if the engine has failed.
    pub fn stop(self, timeout: Duration) -> Option<Summary> {
        let (earliest, shutdown) = (Instant::now() + GRACE, self.begin_shutdown(timeout));
        let Self { sinks, job, .. } = self;
        let counts = || {
            let flow = sinks.flow();
            let mut counts = flow.counts?;
            (counts.exported, counts.folded) = (flow.sampled, flow.unsampled);
            Some(counts)
        };
        // With no time to deliver anything, the sinks may as well wait for the final counts.
        job.wait_until(if timeout.is_zero() { earliest } else { shutdown.closing });
        counts().inspect(|counts| sinks.shut_down(*counts, shutdown.deadline));
        if !job.finish_by(shutdown.deadline.max(earliest)) {
            warn("the engine was still busy at the shutdown deadline, and is left behind");
        }
        let summary = counts().map(|counts| sinks.summary(counts));
        if summary.is_none() {
            warn("the engine failed, so the trace is incomplete and its counts are unknown");
        }
        summary
    }

    /// Ends an engine whose program never started. Its sinks are dropped without a shutdown, so
    /// that earlier traces stay where they are.
    pub fn cancel(self) {
        self.begin_shutdown(Duration::ZERO);
        self.job.finish_by(Instant::now() + GRACE);
    }

    fn begin_shutdown(&self, timeout: Duration) -> Shutdown {
        let shutdown = *self.sinks.shutdown.get_or_init(|| Shutdown::within(timeout));
        Listener::wake(&self.address);
        shutdown
    }
}

/// `counts`, for an engine that may have more to read.
fn unread(mut counts: Counts, processes: usize) -> Counts {
    counts[Anomaly::Unread] = processes.max(1) as u64;
    counts
}

struct Processes<'a>(&'a [Process], &'a SinkSet);

impl Traced for Processes<'_> {
    fn has_late_spans(&self) -> bool {
        self.0.iter().any(Process::has_late_spans)
    }

    fn open_spans(&self, visit: &mut dyn FnMut(&SpanContext)) {
        self.0.iter().flat_map(Process::open_spans).for_each(&mut *visit);
        self.1.generations().held().for_each(visit);
    }
}

struct Worker {
    listener: Listener,
    control: ControlServer,
    sinks: Arc<SinkSet>,
    timeline: Timeline,
    resource: Defaults,
    processes: Vec<Process>,
    /// The counts of processes that are gone, and of the spans that belong to no process's.
    departed: Counts,
    run: Run,
    watcher: Watcher,
    cards: Cards,
    windows: Windows,
    /// When losses were last reported, and how many there were.
    last_loss_report: Option<(Instant, u64)>,
    has_warned_of_jump: bool,
}

impl Worker {
    /// A panic ends the tracing, but never the program.
    fn serve(mut self) {
        let has_stopped = contain_panic(|| {
            self.serve_until_stopped();
            true
        });
        if !has_stopped {
            self.sinks.flow().counts = None;
            warn("the engine has failed, so tracing stops here; the program goes on");
            // That tells them to stop writing.
            self.processes.clear();
            // The sinks deliver what they have been given, and are told that the trace is not whole.
            let mut counts = Counts::default();
            counts.add_damage(1);
            self.sinks.shut_down(counts, Instant::now() + SALVAGE_TIME);
        }
    }

    fn serve_until_stopped(&mut self) {
        let mut interval = PollInterval::new();
        while self.sinks.shutdown.get().is_none() {
            let runs = self.pass();
            let counts = self.counts();
            self.sinks.flow().counts = Some(unread(counts, self.processes.len()));
            self.report_losses(counts);
            self.serve_control(counts);
            self.listener.wait(interval.sleep_after(runs, &self.processes));
        }
        // Only those that wait by now: workers that linger could bring new ones without end.
        self.accept();
        while self.listener.has_more() && !self.sinks.is_past(|it| it.cutoff) {
            self.pass();
        }
        self.calibrate();
        self.watcher.collect(&mut self.processes);
        for process in self.processes.iter_mut().filter(|_| self.watcher.is_on) {
            process.drain(monotonic_ns(), &mut self.run, &self.timeline, &self.sinks);
        }
        self.watcher.order(&mut self.processes, true);
        for process in &mut self.processes {
            process.follow_windows(u64::MAX, &mut self.windows, &self.timeline, &self.sinks);
        }
        for process in std::mem::take(&mut self.processes) {
            self.departed += process.finish(&mut self.run, &self.timeline, &self.sinks);
        }
        self.departed += self.sinks.release_held(false, true);
        self.sinks.flow().counts = Some(self.departed);
        self.sinks.advance_sampler(&(), Urgency::End);
        self.sinks.tick(self.departed, true);
    }

    fn calibrate(&mut self) {
        let has_jumped = !self.timeline.calibrate() && self.processes.iter().any(Process::uses_tsc);
        if has_jumped && !std::mem::replace(&mut self.has_warned_of_jump, true) {
            warn(
                "the processor's clock has jumped, as after a suspend; spans around a jump have wrong times",
            );
        }
    }

    fn accept(&mut self) {
        for arrival in self.listener.accept() {
            match arrival {
                Ok(reader) => {
                    self.control.attach(reader.control());
                    // A second segment from one process means that it has called `exec`.
                    self.processes.iter_mut().for_each(|known| known.retire_if_pid(reader.pid()));
                    let process = Process::new(
                        reader,
                        &self.resource,
                        &mut self.processes,
                        self.watcher.is_on,
                    );
                    self.processes.push(process);
                }
                Err(error) => {
                    self.departed[Anomaly::TurnedAway] += 1;
                    if self.departed[Anomaly::TurnedAway] == 1 {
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
        self.watcher.collect(&mut self.processes);
        self.cards.pass(&mut self.processes, &self.timeline);
        for mut gone in self.processes.extract_if(.., |process| process.is_gone()) {
            gone.follow_windows(u64::MAX, &mut self.windows, &self.timeline, &self.sinks);
            self.departed += gone.finish(&mut self.run, &self.timeline, &self.sinks);
        }
        let mut runs = 0;
        for process in &mut self.processes {
            runs += process.drain(began_ns, &mut self.run, &self.timeline, &self.sinks);
        }
        self.follow_windows(began_ns);
        let flush = self.processes.iter().any(Process::needs_flush);
        self.watcher.order(&mut self.processes, flush);
        for process in self.processes.iter_mut().filter(|it| it.needs_flush()) {
            process.flush_stalls(&self.timeline, &self.sinks);
        }
        let traced = Processes(&self.processes, &self.sinks);
        self.departed +=
            self.sinks.release_held(self.processes.iter().any(Process::has_devices), flush);
        self.sinks.advance_sampler(&traced, Urgency::Routine);
        if flush {
            self.sinks.advance_sampler(&traced, Urgency::Flush);
        }
        self.sinks.tick(self.counts(), flush);
        for process in &mut self.processes {
            process.serve_flush(&self.sinks);
        }
        runs
    }

    fn follow_windows(&mut self, now_ns: u64) {
        for process in &mut self.processes {
            process.follow_windows(now_ns, &mut self.windows, &self.timeline, &self.sinks);
            let (switch, watch) = process.window_state();
            watch.opened(switch).inspect(|length| self.sinks.capture(*length + WINDOW_DELAY));
            if matches!(switch.wish().1, Wish::Automatic(_)) && switch.answer().is_some() {
                process.refusal().into_iter().for_each(setting::complain);
            }
        }
        let running = self.processes.iter_mut().filter(|it| !it.control().is_paused());
        self.windows.choose(now_ns, running.map(Process::window_state));
    }

    fn serve_control(&mut self, counts: Counts) {
        let controls: Vec<_> = self.processes.iter().map(Process::control).collect();
        let describe = |is_capture: bool| {
            let (engine, processes) = (std::process::id(), controls.len());
            let keep = if self.sinks.has_sampler { "slow" } else { "all" };
            let counts = self.sinks.summary(counts);
            let mut text = format!(
                "keep: {keep}\nengine: in process {engine}\nprocesses: {processes}\nspans: {counts}"
            );
            if controls.iter().any(|it| it.window.offer() != Offer::Nothing) {
                text += &format!("\n{}", self.windows.status());
            }
            let refusals =
                self.processes.iter().filter(|_| is_capture).filter_map(Process::refusal);
            text.extend(refusals.map(|refusal| format!("\n{REFUSAL_PREFIX}{refusal}")));
            text
        };
        let has_devices = self.processes.iter().any(Process::has_devices);
        if let Some(length) = self.control.serve(&controls, has_devices, describe) {
            self.sinks.capture(length);
        }
    }

    /// All spans that have left the processes count as exported.
    fn counts(&self) -> Counts {
        let mut counts = self.departed;
        self.processes.iter().for_each(|process| counts += process.counts());
        counts
    }

    fn report_losses(&mut self, counts: Counts) {
        let dropped = self.sinks.settle(counts).dropped();
        let (due, told) = match self.last_loss_report {
            Some((at, told)) => (at.elapsed() >= LOSS_REPORT_INTERVAL, told),
            None => (true, 0),
        };
        if due && dropped > told {
            warn(format_args!("losing spans{}", self.sinks.summary(counts).losses()));
            self.last_loss_report = Some((Instant::now(), dropped));
        }
    }
}
