//! Explains requests, each against the others of its name.

use rustc_hash::FxHashMap;

use super::breakdown::Breakdown;
use super::explanation::Explanation;
use super::gather::{Gathered, MAX_NODES};
use super::node::{Id, Node, hex};
use super::peers::Standing;
use super::present::Subject;
use super::source::Source;
use super::survey::Survey;
use super::typical::Typical;
use crate::text::count;

/// Before `known_since`, the source has only the spans of `requests` themselves.
pub(super) fn explain_all(
    source: &mut dyn Source,
    survey: &Survey,
    requests: &[&Node],
    known_since: u64,
) -> Result<Vec<Explanation>, String> {
    let mut standings: Vec<_> =
        requests.iter().map(|request| Standing::of(survey, request, known_since)).collect();
    let has_steps =
        |peer: &Node, standing: &Standing| !standing.is_selective || peer.kept().is_some();
    let gathered = loop {
        let peers = standings
            .iter()
            .flat_map(|it| it.peers.iter().map(|peer| (*peer, has_steps(peer, it))));
        let wanted: Vec<_> = requests.iter().map(|request| (*request, true)).chain(peers).collect();
        if let Some(gathered) = Gathered::of(source, &wanted)? {
            break gathered;
        }
        if standings.iter().all(|standing| standing.peers.len() <= 1) {
            return Err(format!(
                "the request and another of its name have over {} spans with the device work around \
                 them: explain a part of it with --name, or with --from and --to",
                count(MAX_NODES as u64)
            ));
        }
        standings.iter_mut().for_each(|it| it.peers.truncate(it.peers.len().div_ceil(5)));
    };

    let mut breakdowns = FxHashMap::<Id, Breakdown>::default();
    let mut explanations = Vec::new();
    for (root, standing) in requests.iter().zip(&standings) {
        for peer in &standing.peers {
            let follow = || gathered.follow(peer, has_steps(peer, standing), &survey.owners).0;
            breakdowns.entry(peer.key()).or_insert_with(follow);
        }
        let peers: Vec<_> = standing.peers.iter().map(|peer| &breakdowns[&peer.key()]).collect();
        let typical = Typical { duration: standing.typical_ns, ..Typical::of(&peers, root.size()) };
        let (breakdown, timeline) = gathered.follow(root, true, &survey.owners);
        let is_coarse = breakdown.is_folded || typical.entries.is_empty();
        let subject = Subject { root, breakdown, timeline, processes: source.processes() };
        let mut explanation = subject.explain((standing.compared_with > 0).then_some(&typical));
        explanation.trace_id = Some(hex(root.trace));
        explanation.unusual = standing.is_unusual;
        explanation.compared_with = standing.compared_with as u64;
        let notes = [
            (standing.is_first, "It is the first of its name in its process, so it ran cold."),
            (
                (1..3).contains(&standing.compared_with),
                "So few others say little about what is typical.",
            ),
            (
                root.start < known_since,
                "What else the device did then is no longer known. `kernspan explain` reads it from \
                 an OTLP file.",
            ),
        ];
        if !explanation.causes.is_empty() {
            explanation.notes.extend(notes.into_iter().filter(|it| it.0).map(|it| it.1.to_owned()));
        }
        let is_sure = !explanation.causes.is_empty() && !is_coarse;
        let recorded = root.notes().and_then(|notes| notes.cause.as_ref()).filter(|_| !is_sure);
        let recorded = recorded
            .map(|cause| format!("When it was recorded, its cause was found to be {cause}."));
        explanation.notes.extend(recorded);
        explanations.push(explanation);
    }
    Ok(explanations)
}
