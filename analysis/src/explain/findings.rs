//! Gathers shares of the extra time, and ranks them so that they add up to it.

use kernspan_model::Text;
use rustc_hash::{FxHashMap, FxHashSet};

use super::breakdown::{Blame, Key};
use super::explanation::Kind;
use super::node::TraceId;

/// With less than this part of the extra time, a cause is not named.
const LEAST_SHARE: f64 = 0.02;
const MAX_CAUSES: usize = 8;
/// The name of what is left over.
pub(super) const REST: &str = "the rest";

/// A cause, before it is put into words for a reader.
#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: Kind,
    pub name: String,
    pub extra: f64,
    pub detail: String,
    /// The parts of the path that it is about.
    pub keys: Vec<Key>,
    /// For other work: whose, if that is known.
    pub owner: Option<Option<Text>>,
}

impl Finding {
    pub fn new(kind: Kind, name: impl Into<String>, extra: f64, detail: String) -> Self {
        Self { kind, name: name.into(), extra, detail, keys: Vec::new(), owner: None }
    }

    pub fn about(mut self, key: &Key) -> Self {
        self.keys.push(key.clone());
        self
    }

    pub fn blames<'a>(&'a self, all: &'a [Blame]) -> impl Iterator<Item = &'a Blame> {
        let keys: FxHashSet<_> = self.keys.iter().collect();
        all.iter().filter(move |blame| {
            self.kind == Kind::Queue
                && self.owner.as_ref().is_none_or(|owner| *owner == blame.owner)
                && keys.contains(&blame.victim)
        })
    }

    /// As `kernspan.slow.cause` has it.
    pub fn summary(&self, blames: &[Blame]) -> String {
        format!("{}: {}", self.kind.name(), self.title(blames))
    }

    /// Its name. For other work, that is the culprit's.
    pub fn title(&self, blames: &[Blame]) -> String {
        match (&self.owner, culprit(self.blames(blames))) {
            (Some(Some(owner)), Some(blame)) => format!("{} of {owner}", blame.name),
            (Some(None), Some(blame)) => blame.name.to_string(),
            _ => self.name.clone(),
        }
    }
}

/// One of the work with the most time, in the trace that has most of that.
pub fn culprit<'a>(blames: impl Iterator<Item = &'a Blame>) -> Option<&'a Blame> {
    let mut by_name = FxHashMap::<&str, u64>::default();
    let mut by_trace = FxHashMap::<(&str, TraceId), (u64, &Blame)>::default();
    for blame in blames {
        let length = blame.time.1 - blame.time.0;
        let of_trace = &mut by_trace.entry((&blame.name, blame.trace)).or_insert((0, blame)).0;
        for sum in [by_name.entry(&blame.name).or_default(), of_trace] {
            *sum = sum.saturating_add(length);
        }
    }
    let most = by_trace.into_iter().max_by_key(|(key, (ns, _))| (by_name[key.0], *ns, *key));
    most.map(|(_, (_, blame))| blame)
}

/// The largest first. If they are more than `extra`, since some time was saved elsewhere or hidden
/// behind other work, all shrink alike.
pub(super) fn rank(mut all: Vec<Finding>, extra: f64) -> Vec<Finding> {
    all.retain(|finding| finding.extra > 0.0);
    all.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)).then(b.extra.total_cmp(&a.extra)));
    all.dedup_by(|next, kept| {
        let is_same = (next.kind, &next.name) == (kept.kind, &kept.name);
        if is_same {
            kept.extra += next.extra;
            kept.keys.append(&mut next.keys);
        }
        is_same
    });
    let factor = (extra / all.iter().map(|finding| finding.extra).sum::<f64>()).clamp(0.0, 1.0);
    all.iter_mut().for_each(|finding| finding.extra = (finding.extra * factor).floor());
    all.sort_by(|a, b| b.extra.total_cmp(&a.extra));

    let is_named = |finding: &&Finding| finding.extra >= (extra * LEAST_SHARE).max(1.0);
    let named = all.iter().take(MAX_CAUSES).take_while(is_named).count();
    // Many small shares of one kind, such as all kernels on a throttled device, are still a cause.
    let mut small = all.split_off(named);
    small.sort_by_key(|finding| finding.kind);
    for kind in small.chunk_by(|a, b| a.kind == b.kind) {
        let sum: f64 = kind.iter().map(|finding| finding.extra).sum();
        if sum >= 5.0 * extra * LEAST_SHARE && kind[0].kind != Kind::Unaccounted {
            let name = format!("{} and {} more", kind[0].name, kind.len() - 1);
            let keys = kind.iter().flat_map(|finding| finding.keys.iter().cloned()).collect();
            let detail = "each with a small part".to_owned();
            all.push(Finding { keys, ..Finding::new(kind[0].kind, name, sum, detail) });
        }
    }
    let rest = extra - all.iter().map(|finding| finding.extra).sum::<f64>();
    match all.first_mut() {
        // Only what rounding left.
        Some(first) if rest < 100.0 => first.extra += rest,
        _ => all.push(Finding::new(Kind::Unaccounted, REST, rest, "small differences".into())),
    }
    all.sort_by(|a, b| b.extra.total_cmp(&a.extra));
    all
}
