//! When each gauge is read, and which of its values are passed on.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use kernspan_model::Value;
use kernspan_model::card::{Gauge, REPEAT_NS};
use kernspan_probe::clock::monotonic_ns;

use super::card::Card;
use super::others::{Busy, Others};
use super::{fork_guard, nvml, sysman};

const ROUND: Duration = Duration::from_millis(100);
/// Each gauge, and in one of how many rounds it is read. Those that explain a request come often.
const SCHEDULE: [(Gauge, u64); 9] = [
    (Gauge::Clock, 1),
    (Gauge::Throttled, 1),
    (Gauge::OtherProcesses, 2),
    (Gauge::MemoryClock, 10),
    (Gauge::Power, 10),
    (Gauge::Temperature, 10),
    (Gauge::MemoryUsed, 10),
    (Gauge::MemoryLimit, 100),
    (Gauge::Utilization, 10),
];

/// Which cards to sample.
#[derive(Clone, Default, PartialEq)]
pub struct CardsInUse {
    /// By each card's UUID: the ids of the traced processes that have given it work.
    pub users: BTreeMap<String, Vec<u32>>,
    /// The ids of all traced processes.
    pub traced: Vec<u32>,
}

/// A value that has changed, or is due to be repeated.
pub struct CardSample {
    /// Its card.
    pub uuid: String,
    /// What was read.
    pub gauge: Gauge,
    /// When, on the monotonic clock.
    pub ns: u64,
    /// The value.
    pub value: Value,
    /// For [`Gauge::OtherProcesses`]: the one that runs the most kernels, if any does.
    pub busy: Option<Busy>,
}

type Reading = (Value, Option<Busy>);

struct Sampled {
    card: Box<dyn Card>,
    others: Others,
    rounds: u64,
    /// What was last passed on of each gauge in the schedule, and when.
    last: [Option<(Reading, u64)>; SCHEDULE.len()],
}

/// `is_in_program` says whether this process is itself a traced one.
fn open(uuid: &str, is_in_program: bool) -> Option<Box<dyn Card>> {
    match nvml::open(uuid) {
        // In a program, `zesInit` can switch the loader's tracing off.
        None if !is_in_program && !uuid.starts_with("GPU-") => sysman::open(uuid),
        card => card,
    }
}

pub(super) fn serve(orders: &Receiver<CardsInUse>, out: &Sender<CardSample>) {
    // `None` for one that no library knows.
    let mut cards = BTreeMap::<String, Option<Sampled>>::new();
    let (mut in_use, mut due) = (CardsInUse::default(), Instant::now());
    loop {
        loop {
            let has_work = in_use.users.keys().any(|it| cards.get(it).is_none_or(Option::is_some));
            let rest = if has_work {
                due.saturating_duration_since(Instant::now())
            } else {
                Duration::MAX
            };
            match orders.recv_timeout(rest) {
                Ok(next) => in_use = next,
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => {
                    let _no_forks = fork_guard::hold();
                    return cards.clear();
                }
            }
        }
        let _no_forks = fork_guard::hold();
        for (uuid, users) in &in_use.users {
            let sampled = cards.entry(uuid.clone()).or_insert_with(|| {
                let card = open(uuid, in_use.traced.contains(&std::process::id()))?;
                Some(Sampled {
                    card,
                    others: Others::default(),
                    last: Default::default(),
                    rounds: 0,
                })
            });
            let Some(Sampled { card, others, last, rounds }) = sampled else { continue };
            let round = std::mem::replace(rounds, *rounds + 1);
            for ((gauge, every), last) in SCHEDULE.into_iter().zip(last) {
                let reading = match gauge {
                    _ if round % every != 0 => None,
                    Gauge::OtherProcesses => others.read(&mut **card, users, &in_use.traced),
                    _ => card.read(gauge).map(|value| (value, None)),
                };
                let ns = monotonic_ns();
                let is_news = |it: &_| {
                    last.as_ref().is_none_or(|(was, at)| was != it || ns - at >= REPEAT_NS)
                };
                if let Some((value, busy)) = reading.filter(is_news) {
                    *last = Some(((value.clone(), busy.clone()), ns));
                    let _ = out.send(CardSample { uuid: uuid.clone(), gauge, ns, value, busy });
                }
            }
        }
        // However slow the driver, a fork gets its turn.
        due = Instant::now() + ROUND;
    }
}
