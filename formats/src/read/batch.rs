//! What all formats share: the rules that make a span of OTLP's fields, and the spans on their way out.

use std::sync::Arc;

use kernspan_model::{
    Attribute, Counts, Extras, Parentage, Resource, Span, Text, Value, intern, keys,
};
use kernspan_probe::SpanContext;
use rustc_hash::FxHashMap;

use super::limits::MAX_ITEMS;
use crate::otlp::losses::NoteReader;

const BATCH_SPANS: usize = 256;
/// Past this, the resources seen are forgotten, and equal ones get a new `Arc`.
const MAX_RESOURCE_BYTES: usize = 16 << 20;
/// Longer texts are unlikely to repeat.
const MAX_INTERNED_LEN: usize = 2048;

type Export<'a> = &'a mut dyn FnMut(&Arc<Resource>, &mut [Box<Span>]);

pub(super) struct Batch<'a> {
    export: Export<'a>,
    /// Those past `used` are kept for their memory. Sinks take boxes.
    #[allow(clippy::vec_box)]
    spans: Vec<Box<Span>>,
    used: usize,
    items: usize,
    resource: Arc<Resource>,
    resources: FxHashMap<String, Arc<Resource>>,
    resource_bytes: usize,
    pub counts: Counts,
    pub notes: NoteReader,
}

impl<'a> Batch<'a> {
    pub fn new(export: Export<'a>) -> Self {
        Self {
            export,
            spans: std::iter::repeat_with(Box::default).take(BATCH_SPANS).collect(),
            used: 0,
            items: 0,
            resource: Arc::default(),
            resources: FxHashMap::default(),
            resource_bytes: 0,
            counts: Counts::default(),
            notes: NoteReader::default(),
        }
    }

    /// How many spans it has taken.
    pub fn count(&self) -> u64 {
        self.counts.exported + self.used as u64
    }

    /// Says whose the next spans are.
    pub fn set_resource(&mut self, attributes: Vec<Attribute>) {
        self.notes.read(&attributes, self.count(), &mut self.counts);
        if self.resource.attributes == attributes {
            return;
        }
        self.flush();
        if self.resource_bytes > MAX_RESOURCE_BYTES {
            self.resources.clear();
            self.resource_bytes = 0;
        }
        let known = self.resources.entry(format!("{attributes:?}")).or_insert_with_key(|key| {
            self.resource_bytes += 2 * key.len();
            Arc::new(Resource { attributes })
        });
        self.resource = Arc::clone(known);
    }

    /// The place of the next span, which still holds an earlier one.
    #[inline]
    pub fn place(&mut self) -> &mut Span {
        &mut self.spans[self.used]
    }

    /// Takes the span in [`place`](Self::place), which has so many attributes, events and the like.
    #[inline]
    pub fn commit(&mut self, items: usize) {
        self.used += 1;
        self.items += items;
        if self.used == BATCH_SPANS || self.items >= MAX_ITEMS / 16 {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let spans = &mut self.spans[..std::mem::take(&mut self.used)];
        if !spans.is_empty() {
            self.counts.exported += spans.len() as u64;
            (self.export)(&self.resource, spans);
        }
        if std::mem::take(&mut self.items) >= MAX_ITEMS / 16 {
            spans.iter_mut().for_each(|span| **span = Span::default());
        }
    }
}

/// Names and keys that repeat, which are then static, as the engine's are.
pub(super) struct Names {
    all: FxHashMap<&'static [u8], &'static str>,
    /// A direct-mapped cache, by length and two bytes, which spares hashing the whole text.
    recent: [&'static str; 256],
}

impl Default for Names {
    fn default() -> Self {
        Self { all: FxHashMap::default(), recent: [""; 256] }
    }
}

impl Names {
    #[inline(always)]
    pub fn text(&mut self, bytes: &[u8]) -> Text {
        let [.., last] = *bytes else { return Text::default() };
        let mixed = bytes.len() * 31 + usize::from(last) * 7 + usize::from(bytes[bytes.len() / 2]);
        let recent = &mut self.recent[mixed % 256];
        if recent.as_bytes() != bytes {
            let Some(known) = self.all.get(bytes) else { return self.learn(bytes) };
            *recent = known;
        }
        Text::Borrowed(recent)
    }

    #[cold]
    fn learn(&mut self, bytes: &[u8]) -> Text {
        if bytes.len() > MAX_INTERNED_LEN {
            return owned(bytes);
        }
        let text = intern(&String::from_utf8_lossy(bytes));
        if let Text::Borrowed(text) = text {
            self.all.insert(text.as_bytes(), text);
        }
        text
    }
}

pub(super) fn owned(bytes: &[u8]) -> Text {
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// Writers that predate `flags` leave them zero, and wrote only what was sampled.
#[inline]
pub(super) fn context(trace_id: u128, span_id: u64, flags: u32) -> SpanContext {
    let remote = flags & 1 << 9 != 0;
    let context = SpanContext { remote, ..SpanContext::new(trace_id, span_id, true) };
    if flags == 0 { context } else { context.with_flags(flags as u8) }
}

/// Adds an attribute to a span, which keeps its thread apart.
#[inline(always)]
pub(super) fn add_attribute(span: &mut Span, key: Text, value: Value) {
    match value {
        Value::Int(id @ 1..=0xffff_ffff) if key == keys::THREAD_ID => span.thread = id as u32,
        _ => span.attributes.push((key, value)),
    }
}

/// The fields of an OTLP span that ours holds in another form.
#[derive(Default)]
pub(super) struct Loose {
    pub trace_id: u128,
    pub span_id: u64,
    pub flags: u32,
    pub status_code: u64,
    pub status_message: Text,
    pub extras: Extras,
}

impl Loose {
    #[inline]
    pub fn apply(mut self, span: &mut Span) -> Result<(), &'static str> {
        let context = context(self.trace_id, self.span_id, self.flags);
        if context.valid().is_none() {
            return Err("a span's trace id or span id is missing or zero");
        }
        span.parentage = if context.remote { Parentage::Remote } else { Parentage::Own };
        span.context = SpanContext { remote: false, ..context };
        span.error = (self.status_code == 2).then_some(self.status_message);
        self.extras.is_ok = self.status_code == 1;
        span.extras = (self.extras != Extras::USUAL).then(|| Box::new(self.extras));
        Ok(())
    }
}

/// Three small integers are a [`Value::Triple`], as the engine has a kernel's shape.
pub(super) fn list(items: Vec<Value>) -> Value {
    let small = |item: &Value| u32::try_from(item.as_int()?).ok();
    match &items[..] {
        [x, y, z] => match (small(x), small(y), small(z)) {
            (Some(x), Some(y), Some(z)) => Value::Triple([x, y, z]),
            _ => Value::List(items),
        },
        _ => Value::List(items),
    }
}
