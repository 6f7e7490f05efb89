//! Finds batch mates in steps that a program has marked itself, and that count no tokens for each
//! member. A step named `prefill` that takes in a new member is that member's prefill.

use kernspan_model::batch::{Mate, StandIn};
use kernspan_model::{SpanKey, TraceId, Value, keys};
use kernspan_probe::SpanContext;
use rustc_hash::FxHashMap;

use super::node::{Node, Part};
use crate::baseline::fit::median;

/// Has the stand-ins of `trace` say so, where their steps were another request's prefill.
pub(super) fn find_mates(traces: &mut FxHashMap<TraceId, Vec<Node>>, trace: TraceId) {
    let Some(nodes) = traces.get(&trace) else { return };
    let mut steps = Vec::from_iter(nodes.iter().enumerate().filter_map(|(index, stand_in)| {
        let Part::StandIn(Some(step), _) = stand_in.part else { return None };
        Some((stand_in.parent, index, traces.get(&step.0)?.iter().find(|it| it.key() == step)?))
    }));
    steps.sort_by_key(|(member, _, step)| (*member, step.start));
    let mut found = Vec::new();
    for steps in steps.chunk_by(|a, b| a.0 == b.0) {
        let decodes = steps.iter().filter(|(.., step)| step.name != keys::PREFILL);
        let usual_ns = median(decodes.map(|(.., step)| step.duration() as f64)) as u64;
        for [(.., previous), (_, index, step)] in steps.windows(2).map(|it| [it[0], it[1]]) {
            let (earlier, members) = (members_of(previous), members_of(step));
            let new = Vec::from_iter(members.iter().filter(|it| !earlier.contains(it)));
            let ([mate], true) = (&new[..], step.name == keys::PREFILL) else { continue };
            let tokens = step.field("tokens").and_then(Value::as_int).map_or(0, i64::unsigned_abs);
            let members = members.len() as u64;
            let mate = Some(Mate {
                request: context(**mate),
                tokens: tokens.saturating_sub(members - 1),
                ns: step.duration().saturating_sub(usual_ns),
            });
            found.push((
                index,
                StandIn { step: context(step.key()), steps: 1, members, tokens: 1, mate },
            ));
        }
    }
    for (index, stand_in) in found {
        if let Some(node) = traces.get_mut(&trace).and_then(|nodes| nodes.get_mut(index)) {
            node.part = Part::StandIn(None, Some(Box::new(stand_in)));
        }
    }
}

fn members_of(step: &Node) -> &[SpanKey] {
    step.notes().map_or(&[], |notes| &notes.members)
}

fn context((trace, span): SpanKey) -> SpanContext {
    SpanContext { trace, span, ..SpanContext::NONE }
}
