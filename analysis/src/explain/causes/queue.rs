//! `queue`: waiting behind other work, or running slowly beside it.

use kernspan_model::{Text, keys};

use crate::explain::activity::{Activity, Blames, Difference, Entry, Finding, Key, Kind, Measure};

pub(crate) const WAITING: Kind = Kind {
    name: "queue",
    title: "Waiting",
    blames: Blames::DeviceWork,
    hint: "Admit less at once, or add capacity.",
};
pub(super) const OTHER_WORK: Kind = Kind {
    title: "Behind other device work",
    hint: "Move that work to another device, or give requests a stream of higher priority.",
    ..WAITING
};

pub(crate) const UNKNOWN_WORK: &str = "unknown work";
pub(crate) const BETWEEN_STEPS: &str = "between steps";
/// Each request has other neighbours.
const NEIGHBOURS: &str = "neighbours";
/// Work that is so much larger than usual needs no neighbour to explain its time.
const LARGER: f64 = 1.5;

/// Waiting of which the name says all that is known.
pub(in crate::explain) static QUEUE: Activity = Activity {
    recognise: |it| (it.node.name == keys::QUEUE && it.node.is_phase()).then(|| keys::QUEUE.into()),
    is_by_marker: false,
    measure: Measure::WallTime,
    family: |key| (key.name == UNKNOWN_WORK).then_some(NEIGHBOURS),
    finding: |key, extra, mut detail| {
        if key.name == UNKNOWN_WORK {
            detail += "; no other work is on record then, so it may be of a process that was not \
                       traced, or a delay of the driver";
        }
        key.finding(WAITING, extra, detail)
    },
    explain: |all| all.iter().map(explain_wait).collect(),
};

/// Behind the device work of other traces, under the name of their roots. No span stands for it: the
/// critical path finds it between a launch and its work.
pub(in crate::explain) static BEHIND: Activity = Activity {
    recognise: |_| None,
    family: |_| Some(NEIGHBOURS),
    finding: |key, extra, detail| behind(&key.name, key, extra, detail),
    ..QUEUE
};

/// The kind of the `queue` cause that has this name.
pub(super) fn kind(name: &str) -> Kind {
    if [keys::QUEUE, UNKNOWN_WORK, BETWEEN_STEPS].contains(&name) { WAITING } else { OTHER_WORK }
}

fn explain_wait(it: &Difference<'_>) -> Finding {
    let verb = match &*it.key.name {
        UNKNOWN_WORK => "launched work did not start for",
        BETWEEN_STEPS => "was in no batch step for",
        keys::QUEUE => "waited for admission for",
        _ => "waited",
    };
    it.finding(it.extra, format!("{verb} {}", it.time()))
}

fn behind(owner: &str, key: &Key, extra: f64, detail: String) -> Finding {
    let name = if owner.is_empty() { "other work" } else { owner }.to_owned();
    Finding { name, owner: Some(owner.to_owned().into()), ..key.finding(OTHER_WORK, extra, detail) }
}

pub(in crate::explain) fn is_larger(own: &Entry, usual: &Entry) -> bool {
    usual.size > 0.0 && own.size * usual.count > LARGER * usual.size * own.count
}

/// The extra time of device work that comes from sharing the device more than usual, and with whom.
pub(super) fn from_sharing(it: &Difference<'_>) -> (f64, Vec<Finding>) {
    let Difference { own, usual, key, .. } = it;
    if is_larger(own, usual) || usual.total <= 0.0 {
        return (0.0, Vec::new());
    }
    let not_more = 1.0 - it.share_of_count();
    let unusual = own.shared - own.total * usual.shared / usual.total;
    let share = (unusual / ((own.total - usual.total) * not_more).max(1.0)).clamp(0.0, 1.0);
    let extra = it.extra * not_more * share;
    let finding = |(owner, shared): &(&Text, f64)| {
        let detail = format!("sharing the device, {} took {}", key.name, it.time());
        behind(owner, key, extra * shared / own.shared, detail)
    };
    (extra, it.sharers.iter().filter(|_| extra > 0.0).map(finding).collect())
}
