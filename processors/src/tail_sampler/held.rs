//! A span while it waits, in a fifteenth of the memory that a kernel's takes.
//!
//! Spans of one name mostly differ only in their numbers. So the rest is stored once, as a look.

use std::hash::BuildHasher;
use std::sync::Arc;

use kernspan_model::keys::{API_SCOPE, BATCH_SCOPE, COUNTER_SCOPE, KEEP, STEP_LINK, is_phase};
use kernspan_model::{Attribute, Folded, Link, Parentage, Span, Text, TraceState, Value, keys};
use kernspan_probe::SpanContext;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::TraceId;
use super::fold::Sums;

/// Looks are never freed. Past these, spans are held whole.
const MAX_LOOK_BYTES: usize = 8 << 20;
const LOOKS_OF_A_NAME: usize = 8;
const INLINE_BYTES: usize = 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Phase,
    /// Any other marker.
    Marker,
    Work,
    Call,
    StandIn,
    /// No span, but the sums over folded children of its parent.
    Sums,
}

pub(super) enum Rest {
    /// The look's numbers, as varints.
    Inline([u8; INLINE_BYTES]),
    Numbers(Box<[u8]>),
    /// The step that a stand-in stands for.
    Step(Arc<SpanContext>),
    Whole(Box<Span>),
    Sums(Box<Sums>),
    /// One of the first three, for a span that has a `tracestate`.
    WithState(Box<(TraceState, Rest)>),
}

impl Rest {
    #[inline]
    fn without_state(&self) -> &Self {
        if let Self::WithState(both) = self { &both.1 } else { self }
    }
}

pub(super) struct Held {
    pub id: u64,
    pub parent: u64,
    pub start: u64,
    pub end: u64,
    pub thread: u32,
    /// Its index among the resources of its trace.
    pub resource: u32,
    pub look: u32,
    pub kind: Kind,
    pub is_sampled: bool,
    /// Whether it is our outermost span.
    pub is_root: bool,
    pub parentage: Parentage,
    pub rest: Rest,
}

impl Held {
    pub fn of_sums(parent: u64, resource: u32, sums: Sums) -> Self {
        let (start, end) = (sums.start, sums.end);
        let (kind, parentage, rest) = (Kind::Sums, Parentage::Own, Rest::Sums(Box::new(sums)));
        Self {
            id: 0,
            parent,
            start,
            end,
            thread: 0,
            resource,
            look: 0,
            kind,
            is_sampled: false,
            is_root: false,
            parentage,
            rest,
        }
    }

    /// What it holds outside itself.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        // The text of a `tracestate` is shared, and is counted with the request's root.
        let state = if matches!(self.rest, Rest::WithState(_)) { 48 } else { 0 };
        state
            + match self.rest.without_state() {
                Rest::Inline(_) | Rest::Step(_) | Rest::WithState(_) => 0,
                Rest::Numbers(bytes) => 16 + bytes.len(),
                Rest::Whole(span) => span.bytes(),
                Rest::Sums(_) => 512,
            }
    }

    /// Whether it can have children.
    #[inline]
    pub fn is_marker(&self) -> bool {
        matches!(self.kind, Kind::Marker | Kind::Phase)
    }

    pub fn whole(&self) -> Option<&Span> {
        if let Rest::Whole(span) = &self.rest { Some(span) } else { None }
    }

    pub fn step(&self) -> Option<&SpanContext> {
        if let Rest::Step(step) = self.rest.without_state() { Some(step) } else { None }
    }
}

/// Whether the code has asked for the request of this span to be kept.
pub(super) fn is_asked_for(span: &Span) -> bool {
    let is_yes = |value: &Value| !matches!(value, Value::Bool(false) | Value::Int(0));
    span.name == KEEP
        || span.attribute(KEEP).is_some_and(is_yes)
        || span.events.iter().any(|event| event.name == KEEP)
}

struct Look {
    scope: Text,
    name: Text,
    /// Its numbers are those of the first span that had it.
    attributes: Vec<Attribute>,
    other_flags: u8,
    kind: Kind,
    is_kernel: bool,
    is_copy: bool,
}

impl Look {
    #[inline]
    fn fits(&self, span: &Span) -> bool {
        let same = |a: &str, b: &str| std::ptr::eq(a, b) || a == b;
        let fits = |((key, value), (its_key, its_value)): (&Attribute, &Attribute)| {
            same(key, its_key)
                && match (value, its_value) {
                    (Value::Int(_), Value::Int(_))
                    | (Value::Float(_), Value::Float(_))
                    | (Value::Triple(_), Value::Triple(_)) => true,
                    (Value::Text(a), Value::Text(b)) => same(a, b),
                    (a, b) => a == b,
                }
        };
        same(&self.scope, &span.scope)
            && same(&self.name, &span.name)
            && self.other_flags == span.context.other_flags
            && self.attributes.len() == span.attributes.len()
            && self.attributes.iter().zip(&span.attributes).all(fits)
    }
}

#[derive(Default)]
pub(super) struct Looks {
    all: Vec<Look>,
    by_name: FxHashMap<u64, Vec<u32>>,
    bytes: usize,
    last: u32,
    last_step: Arc<SpanContext>,
    numbers: Vec<u8>,
}

impl Looks {
    /// `None` for a span that belongs to no request.
    #[inline]
    pub fn pack(&mut self, span: &Span) -> Option<Held> {
        let is_outermost = span.parent == 0 || span.parentage != Parentage::Own;
        let is_plain = span.events.is_empty() && span.error.is_none() && span.extras.is_none();
        let step = span.links.first().filter(|_| span.scope == BATCH_SCOPE);
        let look = (is_plain && (step.is_some() || span.links.is_empty() && !is_outermost))
            .then(|| self.find(span))
            .flatten();
        let kind = match look {
            Some(look) => self.all[look as usize].kind,
            None => kind_of(span)?,
        };
        let rest = match (look, step) {
            (Some(_), Some(step)) => {
                if *self.last_step != step.context {
                    self.last_step = Arc::new(step.context);
                }
                Rest::Step(Arc::clone(&self.last_step))
            }
            (Some(_), None) => self.pack_numbers(span),
            (None, _) => Rest::Whole(Box::new(span.clone())),
        };
        let rest = match look.is_some() && !span.trace_state.is_empty() {
            true => Rest::WithState(Box::new((span.trace_state.clone(), rest))),
            false => rest,
        };
        Some(Held {
            id: span.context.span,
            parent: span.parent,
            start: span.start,
            end: span.end,
            thread: span.thread,
            resource: 0,
            look: look.unwrap_or(0),
            kind,
            is_sampled: span.context.sampled,
            is_root: is_outermost && kind != Kind::StandIn,
            parentage: span.parentage,
            rest,
        })
    }

    #[inline]
    fn find(&mut self, span: &Span) -> Option<u32> {
        if !self.all.get(self.last as usize).is_some_and(|last| last.fits(span)) {
            self.last = self.look_up(span)?;
        }
        Some(self.last)
    }

    fn look_up(&mut self, span: &Span) -> Option<u32> {
        let key = FxBuildHasher.hash_one((&*span.name, span.scope.len(), span.context.other_flags));
        let known = self.by_name.get(&key).map_or(&[][..], |known| known);
        if let Some(look) = known.iter().find(|look| self.all[**look as usize].fits(span)) {
            return Some(*look);
        }
        // The judge sees only whole spans.
        let is_telling = is_asked_for(span)
            || span.attribute(KEEP).or(span.attribute(keys::UNFINISHED)).is_some();
        if known.len() >= LOOKS_OF_A_NAME || self.bytes >= MAX_LOOK_BYTES || is_telling {
            return None;
        }
        let op = span.attribute(keys::GPU_OP).and_then(Value::as_text).map_or("", |op| op);
        self.all.push(Look {
            kind: kind_of(span)?,
            scope: span.scope.clone(),
            name: span.name.clone(),
            attributes: span.attributes.clone(),
            other_flags: span.context.other_flags,
            is_kernel: op == "kernel",
            is_copy: op == "copy",
        });
        self.bytes += span.bytes();
        let look = self.all.len() as u32 - 1;
        self.by_name.entry(key).or_default().push(look);
        Some(look)
    }

    #[inline]
    fn pack_numbers(&mut self, span: &Span) -> Rest {
        let mut inline = [0; INLINE_BYTES];
        if span.attributes.is_empty() {
            return Rest::Inline(inline);
        }
        self.numbers.clear();
        let mut put = |mut number: u64| {
            while number >= 0x80 {
                self.numbers.push(number as u8 | 0x80);
                number >>= 7;
            }
            self.numbers.push(number as u8);
        };
        for (_, value) in &span.attributes {
            match value {
                Value::Int(number) => put(*number as u64),
                Value::Float(number) => put(number.to_bits()),
                Value::Triple(numbers) => numbers.iter().for_each(|number| put((*number).into())),
                _ => {}
            }
        }
        match inline.get_mut(..self.numbers.len()) {
            Some(room) => room.copy_from_slice(&self.numbers),
            None => return Rest::Numbers(self.numbers[..].into()),
        }
        Rest::Inline(inline)
    }

    /// The span that `held` was made of.
    pub fn unpack(&self, trace: TraceId, held: &Held) -> Span {
        let mut bytes = match held.rest.without_state() {
            Rest::Whole(span) => return (**span).clone(),
            Rest::Inline(bytes) => bytes.iter(),
            Rest::Numbers(bytes) => bytes.iter(),
            Rest::Step(_) | Rest::Sums(_) | Rest::WithState(_) => [].iter(),
        };
        let mut next = || {
            let (mut number, mut shift) = (0, 0);
            for byte in &mut bytes {
                number |= u64::from(byte & 0x7f) << shift;
                shift += 7;
                if *byte < 0x80 {
                    break;
                }
            }
            number
        };
        let look = &self.all[held.look as usize];
        let mut attributes = look.attributes.clone();
        for (_, value) in &mut attributes {
            match value {
                Value::Int(number) => *number = next() as i64,
                Value::Float(number) => *number = f64::from_bits(next()),
                Value::Triple(numbers) => *numbers = numbers.map(|_| next() as u32),
                _ => {}
            }
        }
        let context = SpanContext { trace, span: held.id, ..SpanContext::NONE };
        Span {
            context: context.with_flags(look.other_flags | u8::from(held.is_sampled)),
            trace_state: match &held.rest {
                Rest::WithState(both) => both.0.clone(),
                _ => TraceState::default(),
            },
            parent: held.parent,
            parentage: held.parentage,
            scope: look.scope.clone(),
            name: look.name.clone(),
            start: held.start,
            end: held.end,
            thread: held.thread,
            attributes,
            links: held.step().map(|step| Link::because(STEP_LINK, *step)).into_iter().collect(),
            ..Span::default()
        }
    }

    pub fn name<'a>(&'a self, held: &'a Held) -> &'a Text {
        held.whole().map_or_else(|| &self.all[held.look as usize].name, |span| &span.name)
    }

    pub fn scope<'a>(&'a self, held: &'a Held) -> &'a str {
        held.whole().map_or_else(|| &self.all[held.look as usize].scope, |span| &span.scope)
    }

    /// The sums over a piece of device work.
    pub fn folded_work(&self, held: &Held) -> Folded {
        match held.whole().ok_or_else(|| &self.all[held.look as usize]) {
            Ok(span) => Folded::of(span),
            Err(look) if look.is_copy => Folded::of(&self.unpack([0; 2], held)),
            Err(look) => Folded {
                spans: 1,
                kernels: look.is_kernel.into(),
                device_ns: held.end.saturating_sub(held.start),
                bytes: 0,
            },
        }
    }
}

fn kind_of(span: &Span) -> Option<Kind> {
    Some(match &*span.scope {
        COUNTER_SCOPE => return None,
        API_SCOPE => Kind::Call,
        BATCH_SCOPE => Kind::StandIn,
        _ if span.is_device_work() => Kind::Work,
        scope if is_phase(scope) => Kind::Phase,
        _ => Kind::Marker,
    })
}
