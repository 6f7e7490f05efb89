//! `batch_mate` and `preempted`: what other requests do to a member of steps that count tokens.

use kernspan_model::keys;

use super::unaccounted::{UNACCOUNTED, UNKNOWN};
use crate::explain::activity::{Activity, Blames, Difference, Entry, Finding, Kind, against};
use crate::text::count;

pub(super) const BATCH_MATE: Kind = Kind {
    name: "batch_mate",
    title: "Held up by a batch mate",
    blames: Blames::Request,
    hint: "Prefill in smaller chunks (vLLM: --max-num-batched-tokens), or serve long prompts apart.",
};
pub(super) const PREEMPTED: Kind = Kind {
    name: "preempted",
    title: "Preempted",
    blames: Blames::Request,
    hint: "Give the KV cache more memory, or run fewer requests at once (vLLM: --max-num-seqs).",
};

pub(crate) const OTHERS_PREFILLS: &str = "prefills";
const FULL_CACHE: &str = "the KV cache was full";
/// Batches that are so much larger than usual explain why their steps take longer.
const LARGER: f64 = 1.5;

/// The part of a step that went to other requests' prefills. The stand-in says how much that is.
pub(in crate::explain) static MATES: Activity = Activity {
    recognise: |_| None,
    finding: |key, extra, detail| Finding {
        owner: Some("".into()),
        ..key.finding(BATCH_MATE, extra, detail)
    },
    explain: |all| {
        let detail = |it: &Difference<'_>| format!("all others' prefills took {}", it.time());
        all.iter().map(|it| it.finding(it.extra, detail(it))).collect()
    },
    ..UNKNOWN
};

/// From a request's preemption until it has computed again what it lost.
pub(in crate::explain) static PREEMPTION: Activity = Activity {
    recognise: |it| {
        let is_wait = it.node.is_phase() && it.node.name == keys::PREEMPTED;
        let is_recompute = it.node.share().is_some() && it.node.name == keys::RECOMPUTE;
        (is_wait || is_recompute).then(|| FULL_CACHE.into())
    },
    finding: |key, extra, detail| key.finding(PREEMPTED, extra, detail),
    explain: |all| {
        let detail = |it: &Difference<'_>| {
            format!("waiting for room and computing again took {}", it.time())
        };
        all.iter().map(|it| it.finding(it.extra, detail(it))).collect()
    },
    ..UNKNOWN
};

/// The rest of such steps. Why one was slow is for its own explanation to say.
pub(in crate::explain) static OWN_STEPS: Activity = Activity {
    recognise: |it| it.node.share().map(|_| it.node.name.clone()),
    explain: |all| all.iter().flat_map(explain_steps).collect(),
    ..UNKNOWN
};

fn explain_steps(it: &Difference<'_>) -> [Finding; 2] {
    let [own, usual] = [it.own, it.usual].map(|it: Entry| it.size / it.count.max(1.0));
    let is_larger = usual > 0.0 && own >= LARGER * usual;
    let crowded = if is_larger { it.extra.min(it.usual.total * (own / usual - 1.0)) } else { 0.0 };
    let detail = format!("its steps took {}", it.time());
    let members = format!("{detail}; members: {}", against(own, usual, count));
    let larger = it.key.finding(BATCH_MATE, crowded, members);
    [
        Finding { name: format!("larger batches in {}", it.key.name), ..larger },
        it.key.finding(UNACCOUNTED, it.extra - crowded, detail),
    ]
}
