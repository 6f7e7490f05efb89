//! Sets a request against the typical one, and says what each difference is.

use kernspan_model::Text;
use rustc_hash::FxHashMap;

use super::breakdown::{Breakdown, Entry, Key, Timeline};
use super::coarse;
use super::explanation::Kind;
use super::findings::{Finding, rank};
use super::path::{BETWEEN_STEPS, START_LATENCY, UNKNOWN_WORK};
use super::typical::Typical;
use crate::text::{bytes, count, duration};

/// Work that is so much larger than usual needs no neighbour to explain its time.
const LARGER: f64 = 1.5;

/// The causes of `extra` nanoseconds, the largest first.
pub fn causes(
    (request, timeline): (&Breakdown, &Timeline),
    typical: &Typical,
    extra: f64,
) -> Vec<Finding> {
    if request.is_folded || typical.entries.is_empty() {
        return rank(coarse::findings(request, typical), extra);
    }
    let mut entries: FxHashMap<Key, [Entry; 2]> = typical
        .entries
        .iter()
        .map(|(key, usual)| (key.clone(), [Entry::default(), *usual]))
        .collect();
    for (key, entry) in request.totals() {
        entries.entry(key).or_default()[0] = entry;
    }
    let mut sharers = FxHashMap::<&Key, FxHashMap<&Option<Text>, f64>>::default();
    for blame in &timeline.blames {
        let shared = sharers.entry(&blame.victim).or_default().entry(&blame.owner).or_default();
        *shared += (blame.time.1 - blame.time.0) as f64;
    }

    let mut gained_and_saved = FxHashMap::<Option<Family>, [f64; 2]>::default();
    for (key, pair) in &entries {
        let extra = extra_of(pair);
        gained_and_saved.entry(Family::of(key)).or_default()[usize::from(extra < 0.0)] +=
            extra.abs();
    }

    let (mut findings, mut exposed, mut more_waits) = (Vec::new(), 0.0, Vec::new());
    for (key, pair @ [own, usual]) in &entries {
        let mut extra = extra_of(pair);
        exposed += own.on_path - usual.on_path - extra;
        if let family @ Some(_) = Family::of(key) {
            let [gained, saved] = gained_and_saved[&family];
            extra *= (1.0 - saved / gained.max(1.0)).max(0.0);
        }
        match key {
            Key::Wait(call, marker) if own.count >= usual.count + 1.0 => {
                more_waits.push((call, marker, key, pair))
            }
            _ if extra > 0.0 => {
                Difference { key, own, usual, extra }.judge(sharers.get(key), &mut findings)
            }
            _ => {}
        }
    }
    // But if there were more waits, it is they that ended the overlap of host and device.
    let more = |[own, usual]: &[Entry; 2]| own.count - usual.count;
    let all: f64 = more_waits.iter().map(|(.., pair)| more(pair)).sum();
    more_waits
        .sort_by(|a, b| a.0.cmp(b.0).then(more(b.3).total_cmp(&more(a.3))).then(a.1.cmp(b.1)));
    for places in more_waits.chunk_by(|a, b| a.0 == b.0) {
        let (mut own, mut usual, mut keys) = (Entry::default(), Entry::default(), Vec::new());
        let mut extra = 0.0;
        for (_, _, key, pair) in places {
            own.add(&pair[0], 1.0);
            usual.add(&pair[1], 1.0);
            keys.push(Key::clone(key));
            extra += extra_of(pair) + exposed * more(pair) / all;
        }
        let name = match (places[0], places.len() - 1) {
            ((call, marker, ..), 0) => format!("{call} in {marker}"),
            ((call, marker, ..), others) => format!("{call} in {marker} and {others} more"),
        };
        let detail = format!("waited {}", against(own.count, usual.count, times));
        findings.push(Finding { keys, ..Finding::new(Kind::Sync, name, extra, detail) });
    }
    rank(findings, extra)
}

/// What only moved onto the path, and takes no longer than it did, is not a cause.
fn extra_of([own, usual]: &[Entry; 2]) -> f64 {
    let growth = own.total - usual.total;
    (own.on_path - usual.on_path).clamp(growth.min(0.0), growth.max(0.0))
}

/// Within these, one name often takes another's place: a library picks its kernels by shape, and
/// each request has other neighbours. So only what they gain together is extra.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Family {
    Kernels,
    Neighbours,
}

impl Family {
    fn of(key: &Key) -> Option<Self> {
        match key {
            Key::Kernel(_) => Some(Self::Kernels),
            Key::Behind(_) => Some(Self::Neighbours),
            Key::Queue(name) if name == UNKNOWN_WORK => Some(Self::Neighbours),
            _ => None,
        }
    }
}

struct Difference<'a> {
    key: &'a Key,
    own: &'a Entry,
    usual: &'a Entry,
    extra: f64,
}

pub(super) fn against(own: f64, usual: f64, unit: fn(u64) -> String) -> String {
    match usual.round() as u64 {
        0 => format!("{}, typically none", unit(own.round() as u64)),
        usual => format!("{}, typically {}", unit(own.round() as u64), unit(usual)),
    }
}

pub(super) fn times(number: u64) -> String {
    if number == 1 { "once".to_owned() } else { format!("{} times", count(number)) }
}

impl Difference<'_> {
    fn judge(&self, sharers: Option<&FxHashMap<&Option<Text>, f64>>, out: &mut Vec<Finding>) {
        let Self { key, own, usual, extra } = *self;
        let mut add = |kind, name: String, extra, detail| {
            out.push(Finding::new(kind, name, extra, detail).about(key));
        };
        let (time, number) =
            (against(own.total, usual.total, duration), against(own.count, usual.count, times));
        let is_more = own.count >= usual.count + 1.0 && usual.count > 0.0;
        let both = if is_more { format!("{time}; {number}") } else { time.clone() };
        let more = extra * self.share_of_count();
        let crowded = (extra - more) * self.share_of_sharing();
        match key {
            Key::Marker(name) => add(Kind::Host, name.to_string(), extra, both),
            Key::Call(call, marker) => add(Kind::Host, format!("{call} in {marker}"), extra, both),
            Key::Launch(name) => {
                add(Kind::MoreKernels, name.to_string(), more, number);
                add(Kind::Host, format!("launch of {name}"), extra - more, time);
            }
            Key::Kernel(name) => {
                let each = |it: &Entry| it.total / it.count.max(1.0);
                let mut detail = format!("each {}", against(each(own), each(usual), duration));
                if self.is_larger() {
                    let blocks = |it: &Entry| it.size / it.count;
                    detail += &format!("; blocks: {}", against(blocks(own), blocks(usual), count));
                }
                add(Kind::MoreKernels, name.to_string(), more, number);
                add(Kind::Kernel, name.to_string(), extra - more - crowded, detail);
            }
            Key::Copy(name) => {
                let size = (own.size > 0.0).then(|| against(own.size, usual.size, bytes) + "; ");
                let detail = size.unwrap_or_default() + &both;
                add(Kind::Copy, name.to_string(), extra - crowded, detail);
            }
            Key::Wait(call, marker) => {
                let detail = format!("waited with none of its work running for {time}");
                add(Kind::Sync, format!("{call} in {marker}"), extra, detail);
            }
            Key::Behind(owner) => out.push(behind(owner, key, extra, format!("waited {time}"))),
            Key::Queue(name) => {
                add(Kind::Queue, name.to_string(), extra, queue_detail(name, &time))
            }
            Key::Step(name) => {
                add(Kind::MoreKernels, name.to_string(), more, format!("took part {number}"));
                add(
                    Kind::Unaccounted,
                    name.to_string(),
                    extra - more,
                    format!("its steps took {time}"),
                );
            }
            Key::Unknown(name) => {
                let detail = match &**name {
                    START_LATENCY => format!("an idle device took {time}"),
                    _ => format!("no span inside it covers {time}"),
                };
                add(Kind::Unaccounted, name.to_string(), extra, detail);
            }
        }
        if let (Key::Kernel(name) | Key::Copy(name), true) = (key, crowded > 0.0) {
            for (owner, shared) in sharers.into_iter().flatten() {
                let time = against(own.total, usual.total, duration);
                let detail = format!("sharing the device, {name} took {time}");
                out.push(behind(owner, key, crowded * shared / own.shared, detail));
            }
        }
    }

    /// The part of the growth that comes from there being more of them.
    fn share_of_count(&self) -> f64 {
        let Self { own, usual, .. } = self;
        if usual.count < 0.5 {
            return f64::from(own.count >= 1.0);
        }
        let more = (own.count - usual.count) * usual.total / usual.count;
        (more / (own.total - usual.total).max(1.0)).clamp(0.0, 1.0)
    }

    fn is_larger(&self) -> bool {
        let Self { own, usual, .. } = self;
        usual.size > 0.0 && own.size * usual.count > LARGER * usual.size * own.count
    }

    /// The part of the other growth during which the device was shared more than it usually is.
    fn share_of_sharing(&self) -> f64 {
        let Self { own, usual, .. } = self;
        if self.is_larger() || usual.total <= 0.0 {
            return 0.0;
        }
        let longer = (own.total - usual.total) * (1.0 - self.share_of_count());
        let unusual = own.shared - own.total * usual.shared / usual.total;
        (unusual / longer.max(1.0)).clamp(0.0, 1.0)
    }
}

pub(super) fn behind(owner: &Option<Text>, key: &Key, extra: f64, detail: String) -> Finding {
    let name = owner.as_deref().unwrap_or("other work");
    Finding { owner: Some(owner.clone()), ..Finding::new(Kind::Queue, name, extra, detail) }
        .about(key)
}

pub(super) fn queue_detail(name: &str, time: &str) -> String {
    match name {
        UNKNOWN_WORK => format!(
            "launched work did not start for {time}; no other work is on record then, so it may \
             be of a process that was not traced, or a delay of the driver"
        ),
        BETWEEN_STEPS => format!("was in no batch step for {time}"),
        _ => format!("waited {time}"),
    }
}
