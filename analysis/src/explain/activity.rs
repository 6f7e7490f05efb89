//! The terms in which time is attributed. An [`Activity`] is a way to spend time, such as running a
//! kernel. A [`Difference`] sets the time of one activity against the typical request's, and becomes
//! [`Finding`]s, each of one [`Kind`]. The activities themselves are in [`causes`](super::causes).

use std::hash::{Hash, Hasher};

use kernspan_model::intervals::Interval;
use kernspan_model::{Text, TraceId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::node::Node;
use crate::text::{count, duration};

/// A kind of cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub(super) name: &'static str,
    pub(super) title: &'static str,
    pub(super) blames: Blames,
    pub(super) hint: &'static str,
}

/// Who else is to blame for a kind of cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Blames {
    Nobody,
    /// Other traces' kernels and copies.
    DeviceWork,
    /// Another request of the batch.
    Request,
}

impl Kind {
    /// As JSON and `kernspan.slow.cause` have it.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// As a reader sees it, such as "Garbage collection".
    pub fn title(self) -> &'static str {
        self.title
    }

    /// The usual cure, in one line.
    pub fn hint(self) -> &'static str {
        self.hint
    }
}

/// A span in its request, for an activity to recognise.
pub(super) struct Place<'a> {
    pub node: &'a Node,
    pub parent: &'a Node,
    /// The first device work of a call that launched some.
    pub launched: Option<&'a Node>,
    /// Whether it is the root, and has markers or steps beneath it.
    pub is_root_of_markers: bool,
}

/// Which of a folded phase's sums grow with an activity.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Measure {
    WallTime,
    Kernels,
    Bytes,
}

/// A way to spend time: one row in the table of causes.
pub(super) struct Activity {
    /// The name under which a span's own time counts, if the span is this activity.
    pub recognise: fn(&Place<'_>) -> Option<Text>,
    /// Whether its time is kept apart for each marker that it is in.
    pub is_by_marker: bool,
    pub measure: Measure,
    /// Names of one family often take each other's place, so only what they gain together is extra.
    pub family: fn(&Key) -> Option<&'static str>,
    /// The finding for so much extra time, with this evidence.
    pub finding: fn(&Key, f64, String) -> Finding,
    /// Turns all its differences from the typical request into findings.
    pub explain: fn(&[Difference<'_>]) -> Vec<Finding>,
}

/// An activity under one name, such as the kernel `gemm`.
#[derive(Clone)]
pub(super) struct Key {
    pub activity: &'static Activity,
    pub name: Text,
    /// Empty unless [`Activity::is_by_marker`].
    pub marker: Text,
}

impl Key {
    pub fn new(activity: &'static Activity, name: impl Into<Text>) -> Self {
        Self { activity, name: name.into(), marker: Text::default() }
    }

    pub fn is(&self, activity: &Activity) -> bool {
        std::ptr::eq(self.activity, activity)
    }

    pub fn finding(&self, kind: Kind, extra: f64, detail: String) -> Finding {
        let name = match &*self.marker {
            "" => self.name.to_string(),
            marker => format!("{} in {marker}", self.name),
        };
        Finding { keys: vec![self.clone()], ..Finding::new(kind, name, extra, detail) }
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        // `memcmp` is very slow on empty texts, whose pointers dangle.
        let has_same_marker = || !self.activity.is_by_marker || self.marker == other.marker;
        self.is(other.activity) && self.name == other.name && has_same_marker()
    }
}

impl Eq for Key {}

impl Hash for Key {
    /// Not the activity's address, which would make the order of maps differ between runs.
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, &self.marker).hash(state);
    }
}

/// The time that a request gave to one [`Key`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Entry {
    pub on_path: f64,
    /// The same, with the time that stalls took from it.
    pub with_stalls: f64,
    /// On the critical path or beside it.
    pub total: f64,
    pub count: f64,
    /// Bytes, blocks, or the members of steps.
    pub size: f64,
    /// How much of the total the device was shared with others.
    pub shared: f64,
}

impl Entry {
    /// Made of `field` of each of an entry's fields.
    pub fn from_fn(mut field: impl FnMut(fn(&Self) -> f64) -> f64) -> Self {
        Self {
            on_path: field(|it| it.on_path),
            with_stalls: field(|it| it.with_stalls),
            total: field(|it| it.total),
            count: field(|it| it.count),
            size: field(|it| it.size),
            shared: field(|it| it.shared),
        }
    }

    pub fn add(&mut self, other: &Self, factor: f64) {
        *self = Self::from_fn(|field| field(self) + factor * field(other));
    }
}

/// One [`Key`] in a request and in the typical one.
pub(super) struct Difference<'a> {
    pub key: &'a Key,
    pub own: Entry,
    pub usual: Entry,
    /// What it adds to the request.
    pub extra: f64,
    /// For how long it shared the device with each other owner's work.
    pub sharers: Vec<(&'a Text, f64)>,
    /// The whole request's time that takes no longer than usual, but has moved onto the critical path.
    pub exposed: f64,
}

impl Difference<'_> {
    pub fn time(&self) -> String {
        against(self.own.total, self.usual.total, duration)
    }

    pub fn number(&self) -> String {
        against(self.own.count, self.usual.count, times)
    }

    /// The time, and the number too if that has grown.
    pub fn evidence(&self) -> String {
        let is_more = self.own.count >= self.usual.count + 1.0 && self.usual.count > 0.0;
        if is_more { format!("{}; {}", self.time(), self.number()) } else { self.time() }
    }

    /// The part of the growth that comes from there being more of them.
    pub fn share_of_count(&self) -> f64 {
        let Self { own, usual, .. } = self;
        if usual.count < 0.5 {
            return f64::from(own.count >= 1.0);
        }
        let more = (own.count - usual.count) * usual.total / usual.count;
        (more / (own.total - usual.total).max(1.0)).clamp(0.0, 1.0)
    }

    /// Its activity's finding for `extra`.
    pub fn finding(&self, extra: f64, detail: String) -> Finding {
        (self.key.activity.finding)(self.key, extra, detail)
    }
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

/// Other work or another request that was in the way, or may have been.
#[derive(Clone)]
pub(super) struct Blame {
    /// A wait, or the request's work that shared the device with it.
    pub victim: Key,
    pub time: Interval,
    pub name: Text,
    pub trace: TraceId,
    /// The name of its trace's root, or empty if that is not known.
    pub owner: Text,
    pub process: u32,
}

impl Blame {
    /// For another request, which did what `name` says.
    pub fn request(victim: Key, time: Interval, name: impl Into<Text>, trace: TraceId) -> Self {
        Self { victim, time, name: name.into(), trace, owner: Text::default(), process: 0 }
    }
}

/// A cause, before it is put into words for a reader.
#[derive(Clone)]
pub(super) struct Finding {
    pub kind: Kind,
    pub name: String,
    pub extra: f64,
    pub detail: String,
    /// The parts of the path that it is about.
    pub keys: Vec<Key>,
    /// For other work: its [`Blame::owner`].
    pub owner: Option<Text>,
}

impl Finding {
    pub fn new(kind: Kind, name: impl Into<String>, extra: f64, detail: String) -> Self {
        Self { kind, name: name.into(), extra, detail, keys: Vec::new(), owner: None }
    }

    pub fn blames<'a>(&'a self, all: &'a [Blame]) -> impl Iterator<Item = &'a Blame> {
        let keys: FxHashSet<_> = self.keys.iter().collect();
        all.iter().filter(move |blame| {
            self.kind.blames != Blames::Nobody
                && self.owner.as_ref().is_none_or(|owner| *owner == blame.owner)
                && keys.contains(&blame.victim)
        })
    }

    /// The one that is most to blame, and for how long.
    pub fn culprit<'a>(&'a self, all: &'a [Blame]) -> Option<(&'a Blame, u64)> {
        culprit(self.blames(all), self.kind.blames)
    }

    /// Its name. For other work, that is the culprit's.
    pub fn title(&self, blames: &[Blame]) -> String {
        match (self.owner.as_deref(), self.culprit(blames).map(|(blame, _)| blame)) {
            (Some(""), Some(blame)) => blame.name.to_string(),
            (Some(owner), Some(blame)) => format!("{} of {owner}", blame.name),
            _ => self.name.clone(),
        }
    }
}

/// The request that took the most time, with that time. Of device work, it is the one that has the
/// most of the name that took the most.
pub(super) fn culprit<'a>(
    blames: impl Iterator<Item = &'a Blame>,
    who: Blames,
) -> Option<(&'a Blame, u64)> {
    let mut by_name = FxHashMap::<&str, u64>::default();
    let mut by_trace = FxHashMap::<(&str, TraceId), (u64, &Blame)>::default();
    for blame in blames {
        let length = blame.time.1 - blame.time.0;
        let of_trace = &mut by_trace.entry((&blame.name, blame.trace)).or_insert((0, blame)).0;
        for sum in [by_name.entry(&blame.name).or_default(), of_trace] {
            *sum = sum.saturating_add(length);
        }
    }
    let of_name = |name| if who == Blames::Request { 0 } else { by_name[name] };
    let most = by_trace.into_iter().max_by_key(|(key, (ns, _))| (of_name(key.0), *ns, *key));
    most.map(|(_, (ns, blame))| (blame, ns))
}
