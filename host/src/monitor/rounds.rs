//! The monitor's work. A *round* samples the threads in one list of orders, as far as its budgets allow.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Duration;

use kernspan_model::{TokenBucket, stall};
use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::{contain_panic, os};
use rustc_hash::FxHashMap;

use super::cgroup::Quota;
use super::order::{Observation, Order, Subject, Watch};
use super::sleep::Sleeps;
use super::thread::Thread;
use super::{descriptors, neighbours};
use crate::frame::Frame;
use crate::memory;
use crate::python::Interpreter;
use crate::sample::{Sample, Sleep};
use crate::stack::{Capture, StackReader, Symbolizer};
use crate::switches::Switches;

const SECOND_NS: u64 = 1_000_000_000;
/// The nanoseconds of CPU in a second for all threads, and as many more for the urgent ones.
const CPU_RATE: f64 = 5e6;
/// So many stacks a second are taken at most, and so many in one round.
const STACK_RATE: f64 = 20.0;
const STACKS_IN_ROUND: usize = 2;
const BURST_SECONDS: f64 = 5.0;
/// The switches of so many threads are recorded, once each has had so many samples.
const MAX_RECORDED: usize = 24;
const SAMPLES_BEFORE_RECORDING: u64 = 3;
/// Each has two descriptors.
const MAX_THREADS: usize = 400;
const FORGET_AFTER_NS: u64 = 30 * SECOND_NS;
const QUOTA_INTERVAL_NS: u64 = 2 * SECOND_NS;

#[derive(Default)]
pub(super) struct Report {
    /// By [`Order::key`].
    pub observations: Vec<(u64, Observation)>,
    pub ends_round: bool,
    /// What is missing, for the engine to print: the monitor's threads have no stderr.
    pub complaint: Option<String>,
}

struct Process {
    sleeps: Sleeps,
    /// The address that `sleeps` has its interpreter from.
    interpreter: Option<u64>,
    stacks: StackReader,
    threads: FxHashMap<u32, Thread>,
    quotas: Vec<Quota>,
    quotas_found_ns: u64,
    sampled_ns: u64,
}

impl Process {
    fn new(&Order { pid, ref snapshots, .. }: &Order) -> Self {
        let mut stacks = StackReader::new(pid);
        snapshots.iter().for_each(|it| stacks.set_snapshots(it.clone()));
        Self {
            sleeps: Sleeps { pid, interpreter: None },
            interpreter: None,
            stacks,
            threads: FxHashMap::default(),
            quotas: Vec::new(),
            quotas_found_ns: 0,
            sampled_ns: 0,
        }
    }

    fn throttling(&mut self) -> Option<Observation> {
        let each = self.quotas.iter_mut().map(|it| (it.newly_throttled_ns(), &*it));
        let most = each.filter(|(ns, _)| *ns > 0).max_by_key(|(ns, _)| *ns);
        let (most, now) = (most.map(|(ns, quota)| (ns, quota.cores())), monotonic_ns());
        if now - self.quotas_found_ns > QUOTA_INTERVAL_NS {
            (self.quotas, self.quotas_found_ns) = (Quota::all_of(self.sleeps.pid), now);
        }
        let time = (std::mem::replace(&mut self.sampled_ns, now), now);
        most.map(|(ns, cores)| Observation::Throttled(time, ns, cores))
    }
}

/// A stack on its way to the thread that looks up symbols, with its process and the thread that wanted it.
type Lookup = (u64, u32, Subject, Capture);

pub(super) struct Rounds {
    processes: FxHashMap<u64, Process>,
    routine: TokenBucket,
    urgent: TokenBucket,
    stacks: TokenBucket,
    last_ns: u64,
    cpu_ns: u64,
    /// The thread is started for the first stack.
    lookups: Option<SyncSender<Lookup>>,
    has_complained: bool,
    out: Sender<Report>,
}

impl Rounds {
    pub fn serve(queue: Receiver<Vec<Order>>, out: Sender<Report>) {
        let is_private = descriptors::make_private();
        let mut rounds = Self {
            processes: FxHashMap::default(),
            routine: TokenBucket::new(CPU_RATE, 1.0),
            urgent: TokenBucket::new(CPU_RATE, 4.0 * BURST_SECONDS),
            stacks: TokenBucket::new(STACK_RATE, BURST_SECONDS),
            last_ns: monotonic_ns(),
            cpu_ns: cpu_ns(),
            lookups: None,
            has_complained: false,
            out,
        };
        for orders in queue {
            if !is_private && orders.iter().any(|it| it.pid == std::process::id()) {
                return rounds.complain(
                    "stalls from the kernel are not recorded: close_range and unshare are both refused, \
                     as by a seccomp filter; allow one of them, or use `kernspan run`"
                        .to_owned(),
                );
            }
            rounds.run(&orders);
        }
    }

    fn complain(&mut self, complaint: String) {
        self.has_complained = true;
        let _ = self.out.send(Report { complaint: Some(complaint), ..Report::default() });
    }

    fn run(&mut self, orders: &[Order]) {
        let now = monotonic_ns();
        let elapsed = Duration::from_nanos(now - std::mem::replace(&mut self.last_ns, now));
        for budget in [&mut self.routine, &mut self.urgent, &mut self.stacks] {
            budget.refill(elapsed);
        }
        self.processes.retain(|key, process| {
            process.threads.retain(|_, thread| now - thread.ns.min(now) < FORGET_AFTER_NS);
            orders.iter().any(|order| order.key == *key)
        });
        let (has_time, has_urgent_time) = (self.routine.tokens > 0.0, self.urgent.tokens > 0.0);
        let is_due = |watch: &&Watch| has_time || has_urgent_time && watch.is_urgent;

        let (mut seen, mut waiting, mut wanted) = (Vec::new(), Vec::new(), Vec::new());
        for order in orders.iter().filter(|order| order.threads.iter().any(|it| is_due(&it))) {
            for watch in order.threads.iter().filter(is_due) {
                let Some((sample, thread)) = self.sample(order, watch) else { continue };
                if watch.is_urgent && thread.has_waited {
                    waiting.push((order.key, watch.thread, thread.stat.core));
                }
                let subject = match sample.sleep {
                    Some(Sleep::Gil(holder)) => holder.map(|it| (Subject::Holder, it)),
                    // An event loop that has nothing to do.
                    Some(Sleep::Call("poll", _)) if !watch.is_in_span => None,
                    _ if !sample.is_runnable => Some((Subject::Asleep, watch.thread)),
                    _ => thread.has_run.then_some((Subject::Running, watch.thread)),
                };
                wanted.extend(
                    subject.filter(|_| watch.wants_stack).map(|it| (order.key, watch.thread, it)),
                );
                seen.push((order.key, Observation::Sample(watch.thread, sample)));
            }
            let throttling = self.processes.get_mut(&order.key).and_then(Process::throttling);
            seen.extend(throttling.map(|it| (order.key, it)));
        }
        Self::charge(if has_time { &mut self.routine } else { &mut self.urgent }, &mut self.cpu_ns);

        if has_urgent_time && waiting.len() + wanted.len() > 0 {
            if !waiting.is_empty() {
                seen.extend(neighbours_of(&waiting, orders));
            }
            // A different one comes first in each round, so that all get their turn.
            let first = (now >> 10) as usize % wanted.len().max(1);
            wanted.rotate_left(first);
            for (key, thread, subject) in wanted.into_iter().take(STACKS_IN_ROUND) {
                seen.extend(self.capture(key, thread, subject).map(|it| (key, it)));
            }
            Self::charge(&mut self.urgent, &mut self.cpu_ns);
        }
        // The engine may have stopped.
        let _ = self.out.send(Report { observations: seen, ends_round: true, complaint: None });
    }

    fn charge(budget: &mut TokenBucket, last_ns: &mut u64) {
        let now = cpu_ns();
        budget.tokens -= now.saturating_sub(std::mem::replace(last_ns, now)) as f64;
    }

    fn sample(&mut self, order: &Order, watch: &Watch) -> Option<(Sample, &Thread)> {
        let known = self.processes.get(&order.key).and_then(|it| it.threads.get(&watch.thread));
        let all = || self.processes.values().flat_map(|it| it.threads.values());
        let records = known.is_some_and(|it| it.samples == SAMPLES_BEFORE_RECORDING)
            && all().filter(|it| it.switches.is_some()).count() < MAX_RECORDED;
        if known.is_none()
            && self.processes.values().map(|it| it.threads.len()).sum::<usize>() >= MAX_THREADS
        {
            self.forget_one();
        }

        let process = self.processes.entry(order.key).or_insert_with(|| Process::new(order));
        if std::mem::replace(&mut process.interpreter, order.interpreter) != order.interpreter {
            process.sleeps.interpreter =
                order.interpreter.and_then(|it| Interpreter::attach(order.pid, it));
        }
        let thread = process.threads.remove(&watch.thread);
        let mut thread = thread.or_else(|| Thread::open(order.pid, watch.thread))?;
        if records {
            // Before the sample, so that the records cover all the time after it.
            thread.switches = Switches::open(watch.thread);
        }
        let mut sample =
            thread.sample(watch.wants_sleep.then_some(&process.sleeps), watch.is_urgent)?;
        sample.switches.retain(|_| !records);
        Some((sample, process.threads.entry(watch.thread).insert_entry(thread).into_mut()))
    }

    /// Closes the files of the thread that was sampled longest ago.
    fn forget_one(&mut self) {
        let threads = self.processes.iter().flat_map(|(key, process)| {
            process.threads.iter().map(move |(id, thread)| (thread.ns, *key, *id))
        });
        if let Some((_, key, id)) = threads.min() {
            self.processes.entry(key).and_modify(|it| _ = it.threads.remove(&id));
        }
    }

    fn capture(
        &mut self,
        key: u64,
        thread: u32,
        (subject, of): (Subject, u32),
    ) -> Option<Observation> {
        let process = self.processes.get_mut(&key).filter(|_| self.stacks.tokens >= 1.0)?;
        self.stacks.tokens -= 1.0;
        let Some(capture) = process.stacks.capture(of, process.sleeps.interpreter.as_ref()) else {
            let pid = process.sleeps.pid;
            if !self.has_complained && memory::is_refused(pid, of) {
                self.complain(format!(
                    "stalls lack stacks: the memory of process {pid} may not be read, as after a change of \
                     its user, or with kernel.yama.ptrace_scope at 2; that takes root with CAP_SYS_PTRACE"
                ));
            }
            return None;
        };
        let lookups = self.lookups.get_or_insert_with(|| start_lookups(self.out.clone()));
        lookups
            .try_send((key, thread, subject, capture))
            .ok()
            .map(|()| Observation::Captured(thread))
    }
}

/// For each that waits, by its process, its id and its core.
fn neighbours_of(waiting: &[(u64, u32, u64)], orders: &[Order]) -> Vec<(u64, Observation)> {
    let (now, runnable) = (monotonic_ns(), neighbours::runnable(orders.iter().map(|it| it.pid)));
    let observe = |&(key, thread, core): &(u64, u32, u64)| {
        let near = runnable.iter().filter(|(id, stat)| *id != thread && stat.core == core);
        let near = near.map(|(id, stat)| (*id, stat.name.clone())).collect();
        (key, Observation::Neighbours(thread, now, near, runnable.len()))
    };
    waiting.iter().map(observe).collect()
}

/// If the thread cannot start, the channel is closed, and no stack is reported as taken.
fn start_lookups(out: Sender<Report>) -> SyncSender<Lookup> {
    let (lookups, queue) = mpsc::sync_channel::<Lookup>(32);
    let serve = move || {
        let mut symbolizer = Symbolizer::default();
        for (key, thread, subject, capture) in queue {
            let line = |Frame { function, file, line }: &Frame| {
                stall::Frame { function, file, line: *line }.to_string()
            };
            let (ns, frames) = (capture.ns, contain_panic(|| symbolizer.frames(capture)));
            let text = Vec::from_iter(frames.iter().map(line)).join("\n");
            let observations = vec![(key, Observation::Stack(thread, ns, subject, text))];
            if out.send(Report { observations, ..Report::default() }).is_err() {
                return;
            }
        }
    };
    drop(os::spawn("kernspan-stacks", serve));
    lookups
}

/// The calling thread's time on a core.
fn cpu_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}
