//! Explains requests, each against its peers.

use kernspan_model::{SpanKey, hex};
use rustc_hash::FxHashMap;

use super::breakdown::Breakdown;
use super::card;
use super::causes::card::needs_card;
use super::evidence::PeerMarkers;
use super::explanation::Explanation;
use super::gather::{Gathered, MAX_NODES, Wanted};
use super::late_ranks::follow_late_ranks;
use super::present::Subject;
use super::source::Source;
use super::typical::Typical;
use super::windows::Detail;
use crate::baseline::{LEAST_EXTRA, Peer};
use crate::survey::{Chosen, Judged, Survey};
use crate::text::{count, duration};

/// With so many peers that a window recorded, a request in a window is compared kernel by kernel.
const LEAST_IN_WINDOWS: usize = 3;

/// One for each request of which `source` has all the spans, and those of some of its peers. What is
/// missing of either would seem to be a cause.
pub(crate) fn explain_all(
    source: &mut dyn Source,
    survey: &Survey,
    requests: &[&Chosen],
) -> Result<FxHashMap<SpanKey, Explanation>, String> {
    let sampled = survey.if_tail_sampled();
    let peers_of = |Chosen { judged, peers }: &&Chosen| {
        let mut peers = peers.clone();
        if let Some(baseline) = sampled.filter(|_| !peers.iter().any(|peer| peer.is_kept)) {
            baseline.add_kept_peers(&judged.request, &judged.verdict, &mut peers);
        }
        // Only a request that has causes needs its peers' spans.
        let has_causes = judged.verdict.slow_wait.is_some()
            || judged.extra_ns() > LEAST_EXTRA * judged.verdict.typical_ns;
        let needs_peers = has_causes && !peers.is_empty();
        let is_whole = |trace, start| source.missing(trace, start) == Some(0);
        peers.retain(|peer| has_causes && is_whole(peer.key.0, peer.time.0));
        let has_all = is_whole(judged.request.key.0, judged.request.start);
        (has_all && needs_peers != peers.is_empty()).then_some(peers)
    };
    let (requests, mut peers): (Vec<&Chosen>, Vec<_>) =
        requests.iter().filter_map(|it| Some((*it, peers_of(it)?))).unzip();
    let of_request = |Judged { request, .. }: &Judged| Wanted {
        root: request.key,
        time: request.time(),
        with_steps: true,
    };
    let of_peer = |peer: &Peer| Wanted {
        root: peer.key,
        time: peer.time,
        with_steps: peer.is_kept || sampled.is_none(),
    };
    let gathered = loop {
        let own = requests.iter().map(|request| of_request(&request.judged));
        let wanted: Vec<_> = own.chain(peers.iter().flatten().map(of_peer)).collect();
        if let Some(gathered) = Gathered::of(source, &wanted)? {
            break gathered;
        }
        if peers.iter().all(|peers| peers.len() <= 1) {
            return Err(format!(
                "the request and another of its name have over {} spans with the device work around \
                 them: explain a part of it with --name, or with --from and --to",
                count(MAX_NODES as u64)
            ));
        }
        peers.iter_mut().for_each(|peers| peers.truncate(peers.len().div_ceil(5)));
    };

    let mut followed = FxHashMap::<_, Option<(Breakdown, PeerMarkers<'_>)>>::default();
    let mut explanations = FxHashMap::default();
    for (Chosen { judged, .. }, peers) in requests.iter().zip(&peers) {
        let in_windows =
            Vec::from_iter(peers.iter().filter(|it| gathered.has_all_kernels(&of_peer(it))));
        let (detail, peers) = match gathered.has_all_kernels(&of_request(judged)) {
            true if in_windows.len() >= LEAST_IN_WINDOWS => (Detail::Kernels, in_windows),
            _ => (Detail::Steps, outside_windows(peers, &in_windows)),
        };
        let Some((breakdown, timeline)) = gathered.follow(&of_request(judged), detail) else {
            continue;
        };
        let card = card::state(&survey.cards, &timeline);
        let device = card.as_ref().map(|card| card.device);
        for peer in &peers {
            followed.entry((peer.key, detail, device)).or_insert_with(|| {
                let (breakdown, timeline) = gathered.follow(&of_peer(peer), detail)?;
                let markers = PeerMarkers::of(&timeline, breakdown.is_folded);
                // A peer that was folded no longer says which card it used.
                let card = card::state(&survey.cards, &timeline)
                    .or_else(|| survey.cards.state(device?, peer.time));
                Some((Breakdown { sizes: peer.sizes, card, ..breakdown }, markers))
            });
        }
        let peers = peers.iter().filter_map(|peer| followed[&(peer.key, detail, device)].as_ref());
        let (breakdowns, markers): (Vec<_>, Vec<_>) = peers.map(|(a, b)| (a, b)).unzip();
        let typical = Typical::of(&breakdowns, &judged.request.sizes, judged.verdict.typical_ns);
        let subject = Subject {
            breakdown: Breakdown { card, ..breakdown },
            timeline,
            peers: &markers,
            source,
            slow_kernels: &survey.slow_kernels,
        };
        explanations.insert(judged.request.key, explain(judged, subject, &typical));
    }
    drop(followed);
    drop(gathered);
    follow_late_ranks(explanations.values_mut(), source, survey)?;
    Ok(explanations)
}

/// A window slows requests, so those are left out if others have their detail.
fn outside_windows<'a>(peers: &'a [Peer], in_windows: &[&Peer]) -> Vec<&'a Peer> {
    let is_outside = |peer: &&Peer| in_windows.iter().all(|it| it.key != peer.key);
    let are_needed = in_windows.iter().any(|it| it.is_kept)
        && !peers.iter().filter(is_outside).any(|it| it.is_kept);
    let outside = Vec::from_iter(peers.iter().filter(is_outside));
    if are_needed || outside.is_empty() { peers.iter().collect() } else { outside }
}

fn explain(
    judged @ Judged { request, verdict }: &Judged,
    mut subject: Subject<'_>,
    typical: &Typical,
) -> Explanation {
    let Subject { breakdown, timeline, source, .. } = &subject;
    let is_evicted = request.start < source.complete_since();
    let recorded = timeline.spans[0].0.notes().and_then(|notes| notes.cause.clone());
    let is_outline = breakdown.is_folded || typical.entries.is_empty();
    // A backend gets no samples of cards, which the sampler had.
    let lacks_card = breakdown.card.is_none() && recorded.as_deref().is_some_and(needs_card);
    let typical = (verdict.compared_with > 0).then_some((verdict.typical_ns, typical));
    let mut explanation = Explanation {
        trace_id: Some(hex(request.key.0)),
        failure: request.details.as_ref().and_then(|it| it.failure.clone()),
        unusual: judged.is_unusual(),
        compared_with: verdict.compared_with as u64,
        usual_ns: (verdict.low_ns as u64, verdict.limit_ns as u64),
        sizes: request.sizes.into_iter().filter(|size| *size > 0).collect(),
        ..subject.explain(typical, verdict.focus(request))
    };
    let has_causes = !explanation.causes.is_empty();
    let notes = [
        (request.overhang as f64 > LEAST_EXTRA * request.duration() as f64).then(|| {
            let overhang = duration(request.overhang);
            format!("It did not wait for its device work, which went on for {overhang} more. That counts as part of it.")
        }),
        (has_causes && verdict.is_cold)
            .then(|| "It is among the first of its name in its process, so it ran cold.".into()),
        (has_causes && verdict.compared_with < 3)
            .then(|| "So few others say little about what is typical.".into()),
        (has_causes && is_evicted).then(|| {
            "The page no longer held all that ran beside it. `kernspan explain` reads that from an OTLP file.".into()
        }),
        recorded.filter(|_| !has_causes || is_outline || lacks_card).map(|cause| format!("When it was recorded, its cause was found to be {cause}.")),
    ];
    explanation.notes.extend(notes.into_iter().flatten());
    explanation
}
