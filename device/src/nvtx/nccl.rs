//! Numbers NCCL's collectives, from the payloads of its NVTX ranges.
//!
//! All ranks of a communicator call its collectives in one order, so the count is the same on each. It
//! is kept here, and also while nothing is recorded, since one missed call would shift it for ever.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kernspan_probe::runtime::{Note, Topic};
use kernspan_probe::writer::{self, Annotation, Selector};
use kernspan_probe::{Field, Name, NameSite, Value, hex_digits, warn};

/// NCCL's NVTX domain.
pub(super) const DOMAIN: &[u8] = b"NCCL";

const ID_KEY: &[u8] = b"nvtx.payload.NCCL communicator ID";
const RANK_KEY: &[u8] = b"nvtx.payload.Rank";
const SIZE_KEY: &[u8] = b"nvtx.payload.No. of ranks";

const COLLECTIVES: [(&str, &str); 8] = [
    ("ncclAllReduce", "all_reduce"),
    ("ncclAllGather", "all_gather"),
    ("ncclReduceScatter", "reduce_scatter"),
    ("ncclAlltoAll", "all_to_all"),
    ("ncclBroadcast", "broadcast"),
    ("ncclReduce", "reduce"),
    ("ncclGather", "gather"),
    ("ncclScatter", "scatter"),
];
/// Only two ranks take part in these, so they have no place in the communicator's order.
const PAIRWISE: [(&str, &str); 2] = [("ncclSend", "send"), ("ncclRecv", "recv")];

struct Communicator {
    /// Zero while the slot is free.
    id: AtomicU64,
    /// The size in the high half, and the rank in the low. Zero if the process has several ranks, whose
    /// calls cannot be told apart.
    place: AtomicU64,
    calls: AtomicU64,
}

static COMMUNICATORS: [Communicator; 256] = [const {
    Communicator { id: AtomicU64::new(0), place: AtomicU64::new(0), calls: AtomicU64::new(0) }
}; 256];

fn find(id: u64) -> Option<&'static Communicator> {
    COMMUNICATORS.iter().find(|it| id != 0 && it.id.load(Relaxed) == id)
}

/// One call, as its span is to describe it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Operation {
    name: &'static str,
    communicator: u64,
    place: u64,
    sequence: Option<u64>,
}

/// The calls between `ncclGroupStart` and `ncclGroupEnd`, which launches them.
#[derive(Clone, Copy, Default)]
struct Group {
    depth: u32,
    last: Option<Operation>,
    /// Whether its calls may become several kernels, or other ones on each rank.
    is_mixed: bool,
}

// Whether the last range to begin was an abort, which names its communicator only as it ends.
thread_local!(static IS_ABORTING: Cell<bool> = const { Cell::new(false) });
thread_local!(static GROUP: Cell<Group> = const { Cell::new(Group { depth: 0, last: None, is_mixed: false }) });

fn number(fields: &[Field<'_>], key: &[u8]) -> Option<u64> {
    match fields.iter().find(|(name, _)| name.text == key)?.1 {
        Value::Uint(number) => Some(number),
        Value::Int(number) => Some(number as u64),
        _ => None,
    }
}

/// Takes the payload with which a range ends. One that made a communicator says where we are in it.
pub(super) fn range_ends(fields: &[Field<'_>]) -> Option<()> {
    let [id, rank, size] = [ID_KEY, RANK_KEY, SIZE_KEY].map(|key| number(fields, key));
    let (id, place) = (id?, size? << 32 | u64::from(rank? as u32));
    if IS_ABORTING.take() {
        find(id)?.id.store(0, Relaxed);
    } else if let Some(known) = find(id) {
        known.place.fetch_update(Relaxed, Relaxed, |old| (old != place).then_some(0)).ok()?;
    } else if id != 0 {
        let is_taken = |it: &&Communicator| it.id.compare_exchange(0, id, Relaxed, Relaxed).is_ok();
        let Some(slot) = COMMUNICATORS.iter().find(is_taken) else {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                warn("too many NCCL communicators: the collectives of further ones are not matched")
            });
            return None;
        };
        slot.calls.store(0, Relaxed);
        slot.place.store(place, Relaxed);
    }
    Some(())
}

/// Takes a range that begins. Gives the operation that it calls, or that it launches at a group's end.
pub(super) fn range_begins(name: &[u8], fields: &[Field<'_>]) -> Option<Operation> {
    IS_ABORTING.set(name == b"ncclCommAbort");
    let mut group = GROUP.get();
    let operation = match name {
        b"ncclGroupStart" => {
            group = if group.depth == 0 { Group::default() } else { group };
            group.depth += 1;
            None
        }
        b"ncclGroupEnd" => {
            group.depth = group.depth.saturating_sub(1);
            group.last.take_if(|_| group.depth == 0).filter(|_| !group.is_mixed)
        }
        b"ncclCommDestroy" => {
            find(number(fields, ID_KEY)?)?.id.store(0, Relaxed);
            None
        }
        _ => {
            let operation = call(name, fields);
            let is_like =
                |last: Operation| Some(last.communicator) == operation.map(|it| it.communicator);
            group.is_mixed |=
                operation.is_none_or(|it| it.sequence.is_none()) || !group.last.is_none_or(is_like);
            group.last = operation.filter(|_| group.depth > 0);
            operation
        }
    };
    GROUP.set(group);
    operation
}

fn call(function: &[u8], fields: &[Field<'_>]) -> Option<Operation> {
    let named = |list: &[(&str, &'static str)]| {
        list.iter().find(|(known, _)| known.as_bytes() == function).map(|(_, name)| *name)
    };
    let (collective, id) = (named(&COLLECTIVES), number(fields, ID_KEY)?);
    let (name, communicator) = (collective.or_else(|| named(&PAIRWISE))?, find(id)?);
    let sequence = collective.map(|_| communicator.calls.fetch_add(1, Relaxed));
    let place = communicator.place.load(Relaxed);
    (place != 0).then_some(Operation { name, communicator: id, place, sequence })
}

impl Operation {
    /// Adds it to the range that has just begun, and has the engine pass it on to that range's kernel.
    pub fn record(self, range: Selector) {
        static KEYS: [NameSite; 5] = [const { NameSite::new() }; 5];
        let id = hex_digits(self.communicator);
        let fields = [
            (KEYS[0].fixed("gpu.collective.operation"), Value::Text(self.name.as_bytes())),
            (KEYS[1].fixed("gpu.collective.communicator"), Value::Text(&id)),
            (KEYS[2].fixed("gpu.collective.rank"), Value::Uint(u64::from(self.place as u32))),
            (KEYS[3].fixed("gpu.collective.size"), Value::Uint(self.place >> 32)),
            (KEYS[4].fixed("gpu.collective.sequence"), Value::Uint(self.sequence.unwrap_or(0))),
        ];
        writer::annotate(
            range,
            Annotation::Fields(&fields[..4 + usize::from(self.sequence.is_some())]),
        );
        if self.sequence.is_some() {
            let (reason, detail) = (Name::inline(b""), Name::inline(b""));
            writer::runtime_note(&Note { topic: Topic::Collective, number: 0, reason, detail });
        }
    }
}
