//! A request in a few numbers: all that is needed to judge whether it was slow.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::details::Details;
use super::generation::Generation;
use crate::intervals::Interval;
use crate::role::SpanKind;
use crate::span::{Span, SpanKey, Value, set_attribute};
use crate::{Text, batch, keys};

/// How many size fields a request can have.
pub const MAX_SIZES: usize = 4;
/// Later fields do not tell kinds of request apart.
const MAX_FIELDS: usize = 16;
/// Device work that outlasts the root by less than one part in so many may be clock skew.
const SKEW: u64 = 50;

/// The values of a request's size fields, such as its tokens in and out. Zero stands for none.
pub type Sizes = [u64; MAX_SIZES];

/// The names of the fields that hold a request's sizes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SizeFields(Vec<String>);

impl SizeFields {
    /// Reads a list with commas.
    pub fn parse(list: &str) -> Result<Self, String> {
        let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        let names: Vec<_> = names.map(str::to_owned).collect();
        let is_valid = (1..=MAX_SIZES).contains(&names.len());
        is_valid.then_some(Self(names)).ok_or(format!("one to {MAX_SIZES} fields, with commas"))
    }

    /// Those that the user named.
    pub fn names(&self) -> &[String] {
        &self.0
    }

    /// With no names, the sizes are those that the tail sampler wrote, or else the token counts of
    /// OpenTelemetry's conventions. Those of a step that counts tokens are its prefill and its decode.
    fn read(&self, root: &Span) -> Sizes {
        if let Some(tokens) = root.count(keys::BATCH_TOKENS) {
            let prefill = root.count(keys::PREFILL_TOKENS).unwrap_or(0);
            return [prefill, tokens.saturating_sub(prefill), 0, 0];
        }
        let size = |value: Option<&Value>| {
            value.and_then(Value::as_number).map_or(0, |size| (size.round() as u64).max(1))
        };
        std::array::from_fn(|index| match (&self.0[..], root.attribute(keys::SIZE)) {
            ([], Some(Value::List(sizes))) => {
                size(sizes.get(index).filter(|size| **size != Value::Int(0)))
            }
            ([], one @ Some(_)) => size(one.filter(|_| index == 0)),
            ([], None) => size(keys::TOKEN_COUNTS.get(index).and_then(|it| root.attribute(it))),
            (names, _) => size(names.get(index).and_then(|name| root.attribute(name))),
        })
    }
}

/// What an outermost span stands for. A later class matters more to a user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    /// A slice of device work that has no marker.
    Unmarked,
    /// A range of a compute library, such as CUB or NCCL.
    Library,
    /// Device work with no marker, between two waits of its thread.
    InferredStep,
    /// An operator with nothing around it.
    Operator,
    /// A batch step, which serves several requests.
    Step,
    /// Any other marker.
    #[default]
    Request,
}

/// What a span beneath the root adds to a request.
#[derive(Clone, Copy, Debug)]
pub struct Descendant {
    /// Its kind.
    pub kind: SpanKind,
    /// Its [`label`](Self::label).
    pub label: u32,
    /// When it ended.
    pub end: u64,
}

impl Descendant {
    /// A hash of a span's name, or zero if the span says nothing of its request's structure. Operators
    /// are left out, since a library picks them by shape. So is what befalls a request in a batch,
    /// or the victims would be a kind of their own, and typical of it.
    #[inline]
    pub fn label(span: &Span, kind: SpanKind) -> u32 {
        let is_structure = matches!(kind, SpanKind::Phase | SpanKind::StandIn)
            || kind == SpanKind::Marker && !keys::is_operator(&span.scope);
        let is_mishap = kind != SpanKind::Marker
            && [keys::PREEMPTED, keys::RECOMPUTE, keys::BEHIND_STEP].contains(&&*span.name);
        if is_structure && !is_mishap {
            mix(FxBuildHasher.hash_one(&span.name)) | 1 << 31
        } else {
            0
        }
    }
}

fn mix(hash: u64) -> u32 {
    ((hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

/// The summary of a request.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Its root.
    pub key: SpanKey,
    /// The root's domain.
    pub scope: Text,
    /// The root's name.
    pub name: Text,
    /// The root's process, as [`Processes`](crate::Processes) numbers them.
    pub process: u32,
    /// What it stands for.
    pub class: Class,
    /// When the root began.
    pub start: u64,
    /// When the root ended.
    pub root_end: u64,
    /// How long its device work went on after that.
    pub overhang: u64,
    /// Its sizes.
    pub sizes: Sizes,
    /// A hash of the set of marker names beneath the root, or zero if there are none.
    pub structure: u32,
    /// Hashes of the key and the value of each field that may tell its kind.
    pub fields: Vec<[u32; 2]>,
    /// Whether the root has an error.
    pub has_failed: bool,
    /// Why the tail sampler kept it whole, if it has been through one that did.
    pub kept: Option<Text>,
    /// The tokens that it made, if its spans tell of any.
    pub generation: Option<Box<Generation>>,
    /// Only a [`RequestFinder`](super::RequestFinder) gives these. Most requests have none.
    pub details: Option<Arc<Details>>,
    /// Whether `sizes` are to follow `generation`.
    is_sized_by_tokens: bool,
    /// Whether a tail sampler wrote `structure`, having seen spans that are now folded.
    is_structure_recorded: bool,
}

impl Request {
    /// The part of the summary that the root gives. [`complete`](Self::complete) adds the rest.
    pub fn new(root: &Span, process: u32, size_fields: &SizeFields) -> Self {
        let class = match &*root.scope {
            keys::GPU_SCOPE if root.attribute(keys::INFERRED).is_some() => Class::InferredStep,
            keys::GPU_SCOPE => Class::Unmarked,
            _ if root.attribute(keys::BATCH_TOKENS).is_some() => Class::Step,
            _ if root.links.iter().any(|link| link.is_because(keys::MEMBER_LINK)) => Class::Step,
            scope if keys::is_library(scope) => Class::Library,
            scope if keys::is_operator(scope) => Class::Operator,
            _ => Class::Request,
        };
        let fields = root.fields().filter_map(|(key, value)| {
            let value = match value {
                Value::Bool(flag) => u64::from(*flag),
                Value::Int(number) => *number as u64,
                Value::Text(text) => FxBuildHasher.hash_one(text),
                _ => return None,
            };
            Some([mix(FxBuildHasher.hash_one(key)), mix(value)])
        });
        let structure = root.count(keys::STRUCTURE);
        let (start, root_end) = batch::turn(root);
        let sizes =
            if root.attributes.is_empty() { Sizes::default() } else { size_fields.read(root) };
        let is_named = !size_fields.0.is_empty() || root.attribute(keys::SIZE).is_some();
        let mut request = Self {
            key: (root.context.trace, root.context.span),
            scope: root.scope.clone(),
            name: root.name.clone(),
            process,
            class,
            start,
            root_end,
            overhang: root.count(keys::OVERHANG).unwrap_or(0),
            sizes,
            structure: structure.unwrap_or(0) as u32,
            fields: fields.take(MAX_FIELDS).collect(),
            has_failed: root.error.is_some(),
            kept: root.attribute(keys::KEPT).and_then(Value::as_text).cloned(),
            generation: None,
            details: None,
            is_sized_by_tokens: !is_named,
            is_structure_recorded: structure.is_some(),
        };
        Generation::of(root).inspect(|generation| request.add_generation(generation));
        request
    }

    /// Takes a generation of the root's, or of a span beneath it.
    pub fn add_generation(&mut self, generation: &Generation) {
        match &mut self.generation {
            Some(known) => known.merge(generation),
            None => self.generation = Some(Box::new(*generation)),
        }
        if let Some(all) = self.generation.as_ref().filter(|_| self.is_sized_by_tokens) {
            self.sizes[..2].copy_from_slice(&all.tokens);
        }
    }

    /// A stretch of it as a request of its own, to be compared with the same `part` of others.
    pub fn part(&self, part: &'static str, (start, root_end): Interval, size: u64) -> Self {
        let Self { key, process, class, has_failed, .. } = *self;
        let (scope, name, sizes) = (part.into(), self.name.clone(), [size, 0, 0, 0]);
        let part = Self { key, scope, name, process, class, has_failed, ..Self::default() };
        Self { start, root_end: root_end.max(start), sizes, ..part }
    }

    /// Takes the spans beneath the root.
    #[inline(always)]
    pub fn complete(&mut self, descendants: impl IntoIterator<Item = Descendant>) {
        // A Bloom filter, since neither the order nor the number of the markers is to matter.
        let (mut names, mut device_end) = ([0u64; 4], 0);
        for Descendant { kind, label, end } in descendants {
            if kind == SpanKind::Work {
                device_end = end.max(device_end);
            } else if label != 0 && (end <= self.root_end || kind == SpanKind::StandIn) {
                for bit in &label.to_le_bytes()[..3] {
                    names[usize::from(bit / 64)] |= 1 << (bit % 64);
                }
            }
        }
        if !self.is_structure_recorded && names != [0; 4] {
            self.structure = mix(FxBuildHasher.hash_one(names));
        }
        let overhang = device_end.saturating_sub(self.root_end);
        if overhang > (self.root_end - self.start) / SKEW {
            self.overhang = overhang.max(self.overhang);
        }
    }

    /// Writes on the root what [`new`](Self::new) needs to give this summary again, once the spans
    /// beneath it have been folded.
    pub fn write_on(&self, root: &mut Span, size_fields: &SizeFields) {
        let sizes = match self.sizes[..size_fields.0.len()] {
            ref sizes if sizes.iter().all(|size| *size == 0) => None,
            [size] => Some(size.into()),
            ref sizes => Some(Value::List(sizes.iter().map(|size| (*size).into()).collect())),
        };
        let count = |number: u64| (number > 0).then(|| number.into());
        let notes = [
            (keys::SIZE, sizes),
            (keys::STRUCTURE, count(self.structure.into())),
            (keys::OVERHANG, count(self.overhang)),
        ];
        for (key, value) in notes {
            value.map(|value| set_attribute(&mut root.attributes, (key.into(), value)));
        }
    }

    /// From its start to the end of the root, or of its device work if that is later.
    #[inline]
    pub fn time(&self) -> Interval {
        (self.start, self.root_end.saturating_add(self.overhang))
    }

    /// The length of [`time`](Self::time).
    #[inline]
    pub fn duration(&self) -> u64 {
        self.time().1 - self.start
    }

    /// Whether it was kept because something was wrong with it.
    pub fn is_kept_as_outlier(&self) -> bool {
        matches!(self.kept.as_deref(), Some("slow" | "failed"))
    }
}
