//! Joins a trace that the exporter split into parts.
//!
//! Each part but the first has a trace id of its own, with the same low half as the original's. The
//! splitter also adds spans, here called scaffolding, that make each part a whole tree. Joining gives
//! every span the original's trace id, and removes the scaffolding. Where an ancestor is in a part
//! that is missing, one copy of it stays.
//!
//! Scaffolding is known by its shape, because Jaeger drops the attributes of links.

use std::collections::BTreeMap;
use std::sync::Arc;

use kernspan_model::keys::{PART_FORWARD_LINK, PART_PLACEHOLDER, PART_ROOT, TRACE_ORIGIN};
use kernspan_model::{Resource, SYNTHETIC_SCOPE, Span, SpanKey, Text, TraceId, from_hex};
use kernspan_probe::SpanContext;
use rustc_hash::{FxHashMap, FxHashSet};

/// Past this, the spans of a missing part get no substitute.
const MAX_SUBSTITUTES: usize = 100_000;
/// A part that was sent again may itself have been split. This also ends a cycle.
const MAX_SPLITS: usize = 64;

enum Scaffolding {
    /// The root of a part, with the trace that was split.
    Root(TraceId),
    /// It links to the root of the next part.
    ForwardLink(SpanKey),
    /// A copy of an ancestor that is in this other part.
    Copy(TraceId),
    /// It has the id of an ancestor that the splitter had not seen, if its parent is a part's root.
    Placeholder,
}

impl Scaffolding {
    #[inline]
    fn of(span: &Span) -> Option<Self> {
        // Some ways into Jaeger drop the scope.
        if !span.scope.is_empty() && span.scope != SYNTHETIC_SCOPE {
            return None;
        }
        let SpanContext { trace: [high, low], span: id, .. } = span.context;
        let link = match &span.links[..] {
            [] if span.name == PART_PLACEHOLDER && span.parent != 0 && span.thread == 0 => {
                return Some(Self::Placeholder);
            }
            [link] if link.context.trace[0] != high && link.context.trace[1] == low => link.context,
            _ => return None,
        };
        match &*span.name {
            _ if link.span == id => Some(Self::Copy(link.trace)),
            PART_FORWARD_LINK => Some(Self::ForwardLink((link.trace, link.span))),
            PART_ROOT => {
                let origin = from_hex(span.attribute(TRACE_ORIGIN)?.as_text()?)?;
                (origin[1] == low).then_some(Self::Root(origin))
            }
            _ => None,
        }
    }
}

/// The other parts of its split trace that `span` leads to.
pub fn other_parts(span: &Span) -> impl Iterator<Item = TraceId> {
    let parts = match Scaffolding::of(span) {
        Some(Scaffolding::Root(origin)) => {
            [Some(origin), span.links.first().map(|it| it.context.trace)]
        }
        Some(Scaffolding::ForwardLink((part, _)) | Scaffolding::Copy(part)) => [Some(part), None],
        Some(Scaffolding::Placeholder) | None => [None; 2],
    };
    parts.into_iter().flatten()
}

/// What a copy or a placeholder tells of an ancestor.
#[derive(Clone)]
struct Substitute {
    resource: Arc<Resource>,
    /// `None` for a placeholder.
    parent: Option<u64>,
    name: Text,
    start: u64,
    end: u64,
}

/// Gathers the scaffolding, on a first pass.
#[derive(Default)]
pub(super) struct Survey {
    /// For each part, a trace that is nearer to the original.
    earlier: FxHashMap<TraceId, TraceId>,
    /// For each trace with a copy, the trace of the span that it copies.
    copied_from: BTreeMap<TraceId, TraceId>,
    roots: FxHashSet<u64>,
    /// Each with its key in its part, and its parent there.
    substitutes: Vec<(SpanKey, u64, Substitute)>,
}

impl Survey {
    #[inline]
    pub fn add(&mut self, resource: &Arc<Resource>, span: &Span) {
        if let Some(scaffolding) = Scaffolding::of(span) {
            self.add_scaffolding(resource, span, scaffolding);
        }
    }

    #[cold]
    fn add_scaffolding(&mut self, resource: &Arc<Resource>, span: &Span, kind: Scaffolding) {
        let SpanContext { trace, span: id, .. } = span.context;
        let parent = match kind {
            Scaffolding::Root(origin) => {
                self.earlier.insert(trace, origin);
                self.roots.insert(id);
                return;
            }
            Scaffolding::ForwardLink((next, root)) => {
                self.earlier.entry(next).or_insert(trace);
                self.roots.insert(root);
                return;
            }
            Scaffolding::Copy(home) => {
                self.copied_from.insert(trace, home);
                Some(span.parent)
            }
            Scaffolding::Placeholder => None,
        };
        if self.substitutes.len() < MAX_SUBSTITUTES {
            let (resource, name) = (Arc::clone(resource), span.name.clone());
            let substitute =
                Substitute { resource, parent, name, start: span.start, end: span.end };
            self.substitutes.push(((trace, id), span.parent, substitute));
        }
    }

    pub fn finish(self) -> SplitTraces {
        let Self { earlier, copied_from, roots, substitutes } = self;
        let origin_of = |part: TraceId| {
            let chain = std::iter::successors(Some(part), |it| earlier.get(it).copied());
            chain.take(MAX_SPLITS).last().unwrap_or(part)
        };
        let pairs = earlier.keys().map(|part| (*part, origin_of(*part)));
        let mut origins: FxHashMap<_, _> = pairs.clone().map(|(_, it)| (it, it)).collect();
        origins.extend(pairs);
        // A part's root is sent last, so a part that was fetched early has only its copies.
        for (part, home) in copied_from {
            if let Some(origin) = origins.get(&home).copied() {
                origins.entry(part).or_insert(origin);
            }
        }

        let mut merged = BTreeMap::new();
        for ((part, id), parent, new) in substitutes {
            let is_ours = !roots.contains(&id) && (new.parent.is_some() || roots.contains(&parent));
            let Some(origin) = origins.get(&part).filter(|_| is_ours) else { continue };
            let known = merged.entry((*origin, id)).or_insert_with(|| new.clone());
            if known.name == PART_PLACEHOLDER {
                // Its times are only those of some spans below it.
                let (start, end) = (known.start.min(new.start), known.end.max(new.end));
                let parent = known.parent.or(new.parent);
                let has_name = new.name != PART_PLACEHOLDER;
                *known = if has_name { new } else { Substitute { parent, start, end, ..new } };
            }
        }
        SplitTraces { origins, roots, substitutes: merged }
    }
}

/// The split traces of an input.
#[derive(Default)]
pub(super) struct SplitTraces {
    /// The original trace of each part. The original is a part too.
    pub origins: FxHashMap<TraceId, TraceId>,
    roots: FxHashSet<u64>,
    substitutes: BTreeMap<SpanKey, Substitute>,
}

/// Joins them, on one later pass.
pub(super) struct Joiner<'a> {
    split: &'a SplitTraces,
    /// The parts that have been met.
    pub parts: FxHashSet<TraceId>,
    /// The ancestors that need no substitute.
    found: FxHashSet<SpanKey>,
    /// The only child of each substitute, or `None` if it has several. A duplicate is no further one.
    children: FxHashMap<SpanKey, Option<u64>>,
    /// The root of each joined trace.
    tops: FxHashMap<TraceId, u64>,
}

impl<'a> Joiner<'a> {
    pub fn new(split: &'a SplitTraces) -> Self {
        let (parts, found, children, tops) = Default::default();
        Self { split, parts, found, children, tops }
    }

    /// Moves a span into its original trace. False if it is scaffolding.
    pub fn join(&mut self, span: &mut Span) -> bool {
        let SplitTraces { origins, roots, substitutes } = self.split;
        let SpanContext { trace: part, span: id, .. } = span.context;
        let Some(&origin) = origins.get(&part) else { return true };
        self.parts.insert(part);
        let is_top = roots.contains(&span.parent);
        if Scaffolding::of(span).is_some_and(|it| is_top || !matches!(it, Scaffolding::Placeholder))
        {
            return false;
        }
        (span.context.trace, span.parent) = (origin, if is_top { 0 } else { span.parent });
        if substitutes.contains_key(&(origin, id)) {
            self.found.insert((origin, id));
        }
        match substitutes.get(&(origin, span.parent)) {
            // The original gets every parent that it lacks, so this one is another SDK's.
            Some(Substitute { parent: None, .. }) if part == origin => {
                self.found.insert((origin, span.parent));
            }
            _ => self.note_child((origin, id), span.parent),
        }
        true
    }

    fn note_child(&mut self, (trace, id): SpanKey, parent: u64) {
        if parent == 0 {
            self.tops.entry(trace).or_insert(id);
        } else if self.split.substitutes.contains_key(&(trace, parent)) {
            self.children.entry((trace, parent)).or_insert(Some(id)).take_if(|only| *only != id);
        }
    }

    /// Once all spans have passed: a span for each ancestor that was not among them.
    pub fn substitutes(&mut self) -> Vec<(Arc<Resource>, Span)> {
        let split = self.split;
        let missing = split.substitutes.iter().filter(|(key, _)| !self.found.contains(key));
        let mut missing = Vec::from_iter(missing);
        // Copies first, since they tell where a placeholder belongs. Then the outermost placeholder.
        missing.sort_by_key(|(_, it)| (it.parent.is_none(), it.start, !it.end));
        let mut spans = Vec::new();
        for (&(trace, id), substitute) in missing {
            let parent = match (substitute.parent, self.tops.get(&trace)) {
                (Some(parent), _) if !split.roots.contains(&parent) => parent,
                (None, Some(top)) => *top,
                // It would only hide the name of its one child.
                (None, None) if self.children.get(&(trace, id)).is_none_or(Option::is_some) => {
                    continue;
                }
                _ => 0,
            };
            self.note_child((trace, id), parent);
            let Substitute { resource, name, start, end, .. } = substitute.clone();
            let context = SpanContext { trace, ..SpanContext::new(0, id, true) };
            let scope = SYNTHETIC_SCOPE.into();
            spans.push((
                resource,
                Span { context, parent, scope, name, start, end, ..Span::default() },
            ));
        }
        spans
    }
}
