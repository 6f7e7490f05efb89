//! Turns the stages, work and operators of an inference into one tree, by the [rules](super::rules).
//!
//! Recording a stage is deferred until work begins in it. Only then do we know that it is not an
//! empty wrapper, and which inference it belongs to. So its parent is right the first time, and no
//! record needs correcting.

use std::cell::Cell;

use kernspan_probe::handoff::{self, Certainty};
use kernspan_probe::writer::{self, Annotation, Kind, Marker, Selector, Start};
use kernspan_probe::{ContextCache, Field, Name, NameSite, Value, process};

use super::handles::{Domain, StringHandle};
use super::ids::{Id, mix};
use super::rules::{INFERENCE_ID, Role};
use super::spans::{self, with_marker};

/// A region that has begun, and is not on record yet.
#[derive(Clone, Copy)]
struct Stage {
    start: Start,
    /// The ids of its domain and its name.
    names: [u32; 2],
    key: u64,
    inference: Option<u64>,
}

struct Thread {
    deferred: Cell<Option<Stage>>,
    has_deferred: Cell<bool>,
    /// How many recorded stages, and how many tasks of work, are open.
    stages: Cell<u32>,
    work: Cell<u32>,
    /// Whether the open work is left out by the patterns, which must not hide its operators.
    work_is_filtered: Cell<bool>,
    /// Whether the innermost task is an operator that has no node name yet.
    awaits_node: Cell<bool>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            deferred: Cell::new(None),
            has_deferred: Cell::new(false),
            stages: Cell::new(0),
            work: Cell::new(0),
            work_is_filtered: Cell::new(false),
            awaits_node: Cell::new(false),
        }
    };
}

/// The first stage of each recent inference.
static FIRST_STAGES: ContextCache = ContextCache::new();

impl Thread {
    fn defer(&self, stage: Option<Stage>) -> Option<Stage> {
        self.has_deferred.set(stage.is_some());
        self.deferred.replace(stage)
    }

    fn deferred(&self, id: Id) -> Option<Stage> {
        self.deferred.get().filter(|stage| stage.key == id.key())
    }

    /// True if there was a stage to record.
    #[inline(always)]
    fn record_deferred(&self) -> bool {
        self.has_deferred.get() && self.defer(None).map(|stage| self.record(stage)).is_some()
    }

    #[inline(never)]
    fn record(&self, stage: Stage) {
        static KEY: NameSite = NameSite::new();
        let [domain, name] = stage.names.map(|id| Name { id, text: b"(unnamed)" });
        let id = stage.inference.map(|id| (KEY.fixed(INFERENCE_ID), Value::Uint(id)));
        let begin = |marker: &Marker<'_>| {
            writer::begin_at(stage.start, marker, Kind::IttRegion, stage.key);
        };
        if let Some(first) = stage.first() {
            with_marker(domain, name, Some(first), |marker| {
                begin(&Marker { fields: id.as_slice(), ..*marker })
            });
        } else {
            begin_inference(domain, name, id, begin);
            if let Some(inference) = stage.inference {
                FIRST_STAGES.set(mix(inference, 1), writer::current(None));
            }
        }
        self.stages.set(self.stages.get() + 1);
    }
}

impl Stage {
    fn first(&self) -> Option<kernspan_probe::SpanContext> {
        FIRST_STAGES.get(mix(self.inference?, 1))
    }
}

fn is_inside_span() -> bool {
    writer::is_inside_span() || process::ambient().is_some()
}

fn claim_handoff() -> Option<handoff::Match> {
    let current = || writer::current(process::ambient().as_ref());
    handoff::claim(is_inside_span().then(current).flatten())
}

/// Begins the outermost span of an inference, under its hand-off or with links to those it may have.
fn begin_inference(
    domain: Name<'_>,
    name: Name<'_>,
    field: Option<Field<'_>>,
    begin: impl FnOnce(&Marker<'_>),
) {
    static INFERRED: NameSite = NameSite::new();
    static CANDIDATE: NameSite = NameSite::new();
    let found = claim_handoff().unwrap_or_default();
    let parent = found.candidates[0].valid().filter(|_| found.certainty != Certainty::Ambiguous);
    with_marker(domain, name, parent, |marker| {
        begin(&Marker { fields: field.as_slice(), ..*marker })
    });
    let annotate = |annotation| writer::annotate(Selector::Itt(0), annotation);
    if found.certainty == Certainty::Ambiguous {
        for candidate in found.candidates.into_iter().filter_map(|candidate| candidate.valid()) {
            annotate(Annotation::Link(CANDIDATE.fixed("handoff candidate"), candidate, &[]));
        }
    } else if found.certainty == Certainty::Inferred && parent.is_some() {
        annotate(Annotation::Fields(&[(INFERRED.fixed("kernspan.inferred"), Value::Bool(true))]));
    }
}

/// It replaces a stage that is still deferred, which has only wrapped it.
pub(super) fn begin_stage(domain: &Domain, id: Id, name: Name<'_>) {
    let start = domain.is_on().then(|| Start::now(None)).flatten();
    let names = [domain.id(), name.id];
    let stage = start.map(|start| Stage { start, names, key: id.key(), inference: None });
    THREAD.with(|thread| thread.defer(stage));
}

/// Takes the metadata of a stage. False if the stage is on record, and needs it there.
pub(super) fn describe_stage(id: Id, key: Option<&StringHandle>, value: Value<'_>) -> bool {
    THREAD.with(|thread| {
        let Some(stage) = thread.deferred(id) else { return thread.stages.get() == 0 };
        let number = match value {
            Value::Uint(number) => Some(number),
            Value::Int(number) => Some(number as u64),
            _ => None,
        };
        if number.is_some() && key.is_some_and(|key| key.text() == INFERENCE_ID.as_bytes()) {
            thread.defer(Some(Stage { inference: number, ..stage }));
            return true;
        }
        !thread.record_deferred()
    })
}

pub(super) fn end_stage(id: Id) {
    THREAD.with(|thread| {
        if let Some(stage) = thread.deferred(id) {
            thread.defer(None);
            if stage.first().is_none() {
                return;
            }
            thread.record(stage);
        }
        if thread.stages.get() > 0 && writer::end(Selector::Keyed(Kind::IttRegion, id.key())) {
            thread.stages.set(thread.stages.get() - 1);
        }
    });
}

#[inline(never)]
pub(super) fn begin_task(domain: &Domain, ids: [&Id; 2], name: Option<&StringHandle>) {
    static TYPE_KEY: NameSite = NameSite::new();
    // SAFETY: the thread-local has no destructor, and the reference does not leave this call.
    let thread = unsafe { &*THREAD.with(std::ptr::from_ref) };
    let role = domain.role();
    if role == Role::Work {
        return begin_work(thread, domain, ids, StringHandle::name(name));
    }
    if thread.awaits_node.replace(false) && role == Role::Node && domain.is_on() {
        let key = TYPE_KEY.fixed("op.type");
        return writer::rename_for_task(domain.id(), StringHandle::name(name), key.id);
    }
    if !(thread.record_deferred() || thread.work_is_filtered.get() || is_inside_span()) {
        return writer::skip(domain.id(), Kind::IttTask, ids[0].key());
    }
    let name = match role {
        Role::Operator => StringHandle::operator_type(name),
        _ => StringHandle::name(name),
    };
    let is_recorded = spans::begin(domain, ids, name, Kind::IttTask);
    thread.awaits_node.set(is_recorded && role == Role::Operator);
}

#[inline(never)]
fn begin_work(thread: &Thread, domain: &Domain, ids: [&Id; 2], name: Name<'_>) {
    thread.record_deferred();
    let is_outermost = thread.stages.get() == 0 && thread.work.get() == 0;
    thread.work.set(thread.work.get().saturating_add(1));
    if is_outermost && domain.is_on() {
        return begin_inference(domain.name(), name, None, |marker| {
            writer::begin(marker, Kind::IttTask, ids[0].key());
        });
    }
    if !spans::begin(domain, ids, name, Kind::IttTask) && is_outermost && process::is_recording() {
        // Its offer must not be left for the next inference.
        claim_handoff();
        thread.work_is_filtered.set(!process::control().is_paused());
    }
}

pub(super) fn end_task(role: Role) {
    THREAD.with(|thread| {
        thread.awaits_node.set(false);
        if role == Role::Work {
            thread.work.set(thread.work.get().saturating_sub(1));
            thread.work_is_filtered.set(thread.work_is_filtered.get() && thread.work.get() > 0);
            handoff::finish();
        }
    });
}
