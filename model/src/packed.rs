//! A span in a fifteenth of the memory that a kernel's takes, for those who hold many.
//!
//! Spans of one name mostly differ only in their ids, times and numbers. All else, which is the
//! scope, the name, the attribute keys and the text values, is stored once as a *template*.

use std::hash::BuildHasher;
use std::sync::Arc;

use kernspan_probe::SpanContext;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::batch::StandIn;
use crate::keys;
use crate::request::Descendant;
use crate::tree::TreeNode;
use crate::{
    Attribute, Folded, FoldedSpans, Parentage, Span, SpanKind, Text, TraceId, TraceState, Value,
};

/// Templates are never freed. Past these limits, spans are held whole.
const MAX_TEMPLATE_BYTES: usize = 8 << 20;
const TEMPLATES_OF_A_NAME: usize = 8;
const INLINE_BYTES: usize = 22;

/// What a packed span has besides its fixed fields.
#[derive(Clone)]
pub enum Payload {
    /// The numbers of its attributes, as varints.
    Inline([u8; INLINE_BYTES]),
    /// The same, when they do not fit inline.
    Numbers(Box<[u8]>),
    /// All that a stand-in says. Most members of one step share it.
    Step(Arc<StandIn>),
    /// A span that has no template.
    Whole(Box<Span>),
    /// That of [`SpanKind::Folded`].
    Folded(Box<FoldedSpans>),
    /// One of the first three, for a span that has a `tracestate`.
    WithState(Box<(TraceState, Payload)>),
}

impl Payload {
    #[inline]
    fn without_state(&self) -> &Self {
        if let Self::WithState(both) = self { &both.1 } else { self }
    }
}

/// A span without its trace id, which its holder knows.
#[derive(Clone)]
#[expect(missing_docs, reason = "those with none are the span's fields of the same name")]
pub struct PackedSpan {
    pub id: u64,
    pub parent: u64,
    pub start: u64,
    pub end: u64,
    thread: u32,
    /// For its holder to set: an index among that holder's resources.
    pub resource: u32,
    template: u32,
    pub kind: SpanKind,
    pub is_sampled: bool,
    /// Whether it is outermost, and so may be the root of a request.
    pub is_root: bool,
    parentage: Parentage,
    pub payload: Payload,
}

impl TreeNode for PackedSpan {
    #[inline]
    fn place(&self) -> (u64, u64, SpanKind) {
        (self.id, self.parent, self.kind)
    }
}

impl PackedSpan {
    /// One that holds sums for a parent that has yet to come.
    pub fn folded(parent: u64, resource: u32, sums: FoldedSpans) -> Self {
        Self {
            id: 0,
            parent,
            start: sums.time.0,
            end: sums.time.1,
            thread: 0,
            resource,
            template: 0,
            kind: SpanKind::Folded,
            is_sampled: false,
            is_root: false,
            parentage: Parentage::Own,
            payload: Payload::Folded(Box::new(sums)),
        }
    }

    /// What it holds outside itself.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        // The text of a `tracestate` is shared, and is counted with the request's root.
        let state = if matches!(self.payload, Payload::WithState(_)) { 48 } else { 0 };
        state
            + match self.payload.without_state() {
                Payload::Inline(_) | Payload::Step(_) | Payload::WithState(_) => 0,
                Payload::Numbers(bytes) => 16 + bytes.len(),
                Payload::Whole(span) => span.bytes(),
                Payload::Folded(_) => 512,
            }
    }

    /// The span, if it has no template. Those with events, links or an error never have one.
    pub fn whole(&self) -> Option<&Span> {
        if let Payload::Whole(span) = &self.payload { Some(span) } else { None }
    }

    /// What it says of its step, if it is a stand-in.
    pub fn stand_in(&self) -> Option<&StandIn> {
        if let Payload::Step(step) = self.payload.without_state() { Some(step) } else { None }
    }
}

#[derive(Clone)]
struct Template {
    scope: Text,
    name: Text,
    /// Its numbers are those of the first span that had it.
    attributes: Vec<Attribute>,
    other_flags: u8,
    kind: SpanKind,
    label: u32,
    /// What folding the first span gave.
    folded: Folded,
    has_own_sums: bool,
}

impl Template {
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

/// Packs and unpacks spans.
#[derive(Clone, Default)]
pub struct SpanTemplates {
    all: Vec<Template>,
    by_name: FxHashMap<u64, Vec<u32>>,
    bytes: usize,
    last: u32,
    last_step: Arc<StandIn>,
    numbers: Vec<u8>,
}

impl SpanTemplates {
    /// `None` for a span that belongs to no request. With `keeps_roots_whole`, an outermost span gets
    /// no template.
    #[inline]
    pub fn pack(&mut self, span: &Span, keeps_roots_whole: bool) -> Option<PackedSpan> {
        let is_outermost = span.is_outermost();
        let is_plain = span.events.is_empty() && span.error.is_none() && span.extras.is_none();
        let step = if span.links.is_empty() { None } else { StandIn::read(span) };
        let fits = match &step {
            Some(step) => step.is_all_of(span),
            None => span.links.is_empty() && !(is_outermost && keeps_roots_whole),
        };
        let template = (is_plain && fits).then(|| self.find(span)).flatten();
        let kind = match template {
            Some(template) => self.all[template as usize].kind,
            None => SpanKind::of(span)?,
        };
        let payload = match (template, step) {
            (Some(_), Some(step)) => {
                if *self.last_step != step {
                    self.last_step = Arc::new(step);
                }
                Payload::Step(Arc::clone(&self.last_step))
            }
            (Some(_), None) => self.pack_numbers(span),
            (None, _) => Payload::Whole(Box::new(span.clone())),
        };
        let payload = match template.is_some() && !span.trace_state.is_empty() {
            true => Payload::WithState(Box::new((span.trace_state.clone(), payload))),
            false => payload,
        };
        Some(PackedSpan {
            id: span.context.span,
            parent: span.parent,
            start: span.start,
            end: span.end,
            thread: span.thread,
            resource: 0,
            template: template.unwrap_or(0),
            kind,
            is_sampled: span.context.sampled,
            is_root: is_outermost && !kind.is_added(),
            parentage: span.parentage,
            payload,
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
        // Dozens of operations share one of PyTorch's kernel names.
        let operation = span.attribute(keys::GPU_KERNEL_OPERATION).and_then(Value::as_text);
        let key = (&*span.name, operation, span.scope.len(), span.context.other_flags);
        let key = FxBuildHasher.hash_one(key);
        let known = self.by_name.get(&key).map_or(&[][..], |known| known);
        if let Some(template) =
            known.iter().find(|template| self.all[**template as usize].fits(span))
        {
            return Some(*template);
        }
        // The tail sampler looks for these only in whole spans.
        let telling = [keys::KEEP, keys::PINNED, keys::UNFINISHED, keys::GEN_AI_OPERATION];
        let is_telling =
            span.asks_to_be_kept() || telling.iter().any(|key| span.attribute(key).is_some());
        if known.len() >= TEMPLATES_OF_A_NAME || self.bytes >= MAX_TEMPLATE_BYTES || is_telling {
            return None;
        }
        let op = span.attribute(keys::GPU_OP).and_then(Value::as_text).map_or("", |op| op);
        let kind = SpanKind::of(span)?;
        self.all.push(Template {
            kind,
            label: Descendant::label(span, kind),
            scope: span.scope.clone(),
            name: span.name.clone(),
            attributes: span.attributes.clone(),
            other_flags: span.context.other_flags,
            folded: Folded::of(span),
            has_own_sums: op == "copy" || op == keys::STEP_OP,
        });
        self.bytes += span.bytes();
        let template = self.all.len() as u32 - 1;
        self.by_name.entry(key).or_default().push(template);
        Some(template)
    }

    #[inline]
    fn pack_numbers(&mut self, span: &Span) -> Payload {
        let mut inline = [0; INLINE_BYTES];
        if span.attributes.is_empty() {
            return Payload::Inline(inline);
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
            None => return Payload::Numbers(self.numbers[..].into()),
        }
        Payload::Inline(inline)
    }

    /// The span that `packed` was made of.
    pub fn unpack(&self, trace: TraceId, packed: &PackedSpan) -> Span {
        let mut bytes = match packed.payload.without_state() {
            Payload::Whole(span) => return (**span).clone(),
            Payload::Inline(bytes) => bytes.iter(),
            Payload::Numbers(bytes) => bytes.iter(),
            Payload::Step(_) | Payload::Folded(_) | Payload::WithState(_) => [].iter(),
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
        let template = &self.all[packed.template as usize];
        let mut attributes = template.attributes.clone();
        for (_, value) in &mut attributes {
            match value {
                Value::Int(number) => *number = next() as i64,
                Value::Float(number) => *number = f64::from_bits(next()),
                Value::Triple(numbers) => *numbers = numbers.map(|_| next() as u32),
                _ => {}
            }
        }
        let context = SpanContext { trace, span: packed.id, ..SpanContext::NONE };
        let mut span = Span {
            context: context.with_flags(template.other_flags | u8::from(packed.is_sampled)),
            trace_state: match &packed.payload {
                Payload::WithState(both) => both.0.clone(),
                _ => TraceState::default(),
            },
            parent: packed.parent,
            parentage: packed.parentage,
            scope: template.scope.clone(),
            name: template.name.clone(),
            start: packed.start,
            end: packed.end,
            thread: packed.thread,
            attributes,
            ..Span::default()
        };
        packed.stand_in().inspect(|stand_in| stand_in.write_on(&mut span));
        span
    }

    /// Gives `of_span` a span that is whole, and else `of_template` its template.
    #[inline]
    fn either<'a, T>(
        &'a self,
        packed: &'a PackedSpan,
        of_span: impl FnOnce(&'a Span) -> T,
        of_template: impl FnOnce(&'a Template) -> T,
    ) -> T {
        packed.whole().map_or_else(|| of_template(&self.all[packed.template as usize]), of_span)
    }

    /// Its name.
    pub fn name<'a>(&'a self, packed: &'a PackedSpan) -> &'a Text {
        self.either(packed, |span| &span.name, |template| &template.name)
    }

    /// What it adds to its request.
    #[inline(always)]
    pub fn descendant(&self, packed: &PackedSpan) -> Descendant {
        let PackedSpan { kind, end, .. } = *packed;
        let label = match kind {
            SpanKind::Work | SpanKind::Call | SpanKind::Stall | SpanKind::Folded => 0,
            _ => self.either(packed, |span| Descendant::label(span, kind), |it| it.label),
        };
        Descendant { kind, label, end }
    }

    /// Adds it to `sums`.
    #[inline]
    pub fn fold(&self, packed: &PackedSpan, sums: &mut FoldedSpans) {
        let time = (packed.start, packed.end);
        if let Payload::Folded(other) = &packed.payload {
            sums.merge(other);
        } else if packed.kind == SpanKind::Work {
            let folded = self.either(packed, Folded::of, |template| match template.has_own_sums {
                true => Folded::of(&self.unpack([0; 2], packed)),
                false => Folded { device_ns: time.1.saturating_sub(time.0), ..template.folded },
            });
            sums.add(folded, time, [(self.name(packed), folded.device_ns)]);
        } else {
            sums.add(Folded { spans: 1, ..Folded::default() }, time, []);
        }
    }
}
