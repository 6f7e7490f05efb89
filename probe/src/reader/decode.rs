//! Parses a run of records. Any input yields either records or [`Malformed`].

use crate::amendment::Amendment;
use crate::record::{
    CUT, EXPLICIT, Head, Keyed, KeyedFlags, RECORD_BYTES, UNTIED, Words, tag, value_type,
};
use crate::runtime::{Note, Topic};
use crate::{DeviceCall, DeviceWork, Field, MAX_TEXT, Name, SpanContext, Value};

/// Records that no probe would have written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// The span that a record adds to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// That of the thread's frame with so many above it.
    Frame(usize),
    /// The opened span with this id.
    Opened(u64),
    /// The latest open span of this key.
    Keyed(Key),
}

/// A caller's own key for a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    /// What the caller said.
    pub keyed: Keyed,
    /// Whether it is no mistake if no such span is open.
    pub may_be_unknown: bool,
}

impl Key {
    fn unpack(flags: u8, [key, at_ns]: Words) -> Self {
        let keyed = Keyed { key, at_ns, end_is_optional: flags & KeyedFlags::END_IS_OPTIONAL != 0 };
        Self { keyed, may_be_unknown: flags & KeyedFlags::MAY_BE_UNKNOWN != 0 }
    }
}

/// The start of a span.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SpanStart<'a> {
    /// What [`Seed::context`](crate::Seed::context) makes its id from.
    pub serial: u64,
    /// Its domain.
    pub domain: Name<'a>,
    /// Its name.
    pub name: Name<'a>,
    /// A parent named by the record. [`SpanContext::NONE`] makes the span a root.
    pub parent: Option<SpanContext>,
}

/// One group of records, less its fields, which [`Records::field`] returns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Record<'a> {
    /// A span begins and is pushed. With no parent named, it is the innermost frame's child.
    Begin(SpanStart<'a>),
    /// The frame with so many above it is removed.
    End(usize),
    /// The same, but its span never got its own end.
    Cut(usize),
    /// The same, but its span stays open, tied to no thread.
    Untie(usize),
    /// A span that is tied to no thread begins. With no parent named, it is a root.
    Open(SpanStart<'a>),
    /// The same, for one that is known by a key.
    OpenKeyed(SpanStart<'a>, Keyed),
    /// The opened span with this id ends.
    Close(u64),
    /// The latest open span of this key ends.
    CloseKeyed(Key),
    /// A span begun elsewhere is pushed.
    Enter(SpanContext),
    /// A span gets fields.
    Annotate(Subject),
    /// A span gets an event of this name.
    Event(Subject, Name<'a>),
    /// A span gets an error status with this message.
    Fail(Subject, Name<'a>),
    /// A span gets a link, for this reason.
    Link(Subject, Name<'a>, SpanContext),
    /// A span is changed.
    Amend(Subject, Amendment<'a>),
    /// The innermost frame's span gets this name. Unless the id is zero, it names the attribute that
    /// keeps the former one. The record has no time.
    Rename(Name<'a>, u32),
    /// The counter of this domain and name has the value of the one field.
    Sample(Name<'a>, Name<'a>),
    /// The thread has this name.
    Thread(Name<'a>),
    /// Contexts with this [`state_id`](SpanContext::state_id) have this `tracestate`.
    State(u32, &'a [u8]),
    /// The language's runtime tells of an event.
    Runtime(Note<'a>),
    /// The thread's markers are missing from here on.
    Gap,
    /// They are complete again.
    Resume,
    /// A device finished an operation of this name. The record has no time of its own.
    Work(DeviceWork, Name<'a>),
    /// A vendor's function of this name was called. The record has no time of its own.
    Call(DeviceCall, Name<'a>),
}

/// A child of the innermost frame that has interned names, and nothing between its beginning and end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leaf {
    /// As in [`SpanStart`].
    pub serial: u64,
    /// The ids of its domain and its name.
    pub names: [u32; 2],
    /// Its start and its end.
    pub ticks: [u64; 2],
}

/// A cursor over records.
#[derive(Clone)]
pub struct Records<'a> {
    rest: &'a [Words],
    /// The serial after the last record.
    end_serial: u64,
}

impl<'a> Records<'a> {
    pub(super) fn new(words: &'a [Words], first_serial: u64) -> Self {
        Self { rest: words, end_serial: first_serial.wrapping_add(words.len() as u64) }
    }

    /// Whether all have been read.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// The next record and its time in ticks.
    #[inline(always)]
    pub fn record(&mut self) -> Result<(u64, Record<'a>), Malformed> {
        let serial = self.end_serial.wrapping_sub(self.rest.len() as u64);
        let [head, ticks] = self.raw()?;
        let head = Head::unpack(head);
        let record = match head.tag {
            tag::BEGIN => Record::Begin(self.beginning(head, serial)?),
            tag::END if head.flags & UNTIED != 0 => Record::Untie(head.a as usize),
            tag::END if head.flags & CUT == 0 => Record::End(head.a as usize),
            tag::END => Record::Cut(head.a as usize),
            tag::OPEN if head.flags & KeyedFlags::KEYED != 0 => Record::OpenKeyed(
                self.beginning(head, serial)?,
                Key::unpack(head.flags, self.raw()?).keyed,
            ),
            tag::CLOSE if head.flags & KeyedFlags::KEYED != 0 => {
                Record::CloseKeyed(Key::unpack(head.flags, self.raw()?))
            }
            tag::OPEN => Record::Open(self.beginning(head, serial)?),
            tag::CLOSE => Record::Close(self.raw()?[0]),
            tag::ENTER => Record::Enter(self.context()?.valid().ok_or(Malformed)?),
            tag::ANNOTATE | tag::EVENT | tag::FAIL | tag::LINK | tag::AMEND => {
                let subject = match head.flags {
                    0 => Subject::Frame(head.a as usize),
                    EXPLICIT => Subject::Opened(self.raw()?[0]),
                    flags => Subject::Keyed(Key::unpack(flags, self.raw()?)),
                };
                let name = self.name(head.b)?;
                match head.tag {
                    tag::EVENT => Record::Event(subject, name),
                    tag::FAIL => Record::Fail(subject, name),
                    tag::LINK => {
                        Record::Link(subject, name, self.context()?.valid().ok_or(Malformed)?)
                    }
                    tag::AMEND => {
                        let amendment = Amendment::unpack(name, self.body()?);
                        Record::Amend(subject, amendment.ok_or(Malformed)?)
                    }
                    _ => Record::Annotate(subject),
                }
            }
            tag::RENAME => Record::Rename(self.name(head.b)?, head.a),
            tag::SAMPLE => Record::Sample(self.name(head.a)?, self.name(head.b)?),
            tag::THREAD => Record::Thread(self.name(head.b)?),
            tag::STATE => Record::State(ticks as u32, self.name(0)?.text),
            tag::RUNTIME => {
                let [topic, number] = self.raw()?;
                let topic = *Topic::ALL.get(topic as usize).ok_or(Malformed)?;
                let (reason, detail) = (self.name(head.b)?, self.name(head.a)?);
                Record::Runtime(Note { topic, number, reason, detail })
            }
            tag::GAP => Record::Gap,
            tag::RESUME => Record::Resume,
            tag::WORK => {
                Record::Work(DeviceWork::unpack(self.body()?).ok_or(Malformed)?, self.name(head.b)?)
            }
            tag::CALL => {
                Record::Call(DeviceCall::unpack(self.body()?).ok_or(Malformed)?, self.name(head.b)?)
            }
            _ => return Err(Malformed),
        };
        Ok((ticks, record))
    }

    /// Takes the next two records if they are a leaf's.
    #[inline(always)]
    pub fn leaf(&mut self) -> Option<Leaf> {
        let (&[[begin, start], [end, finish]], rest) = self.rest.split_first_chunk()?;
        let Head { tag: tag::BEGIN, flags: 0, a: domain @ 1.., b: name @ 1.. } =
            Head::unpack(begin)
        else {
            return None;
        };
        (end == Head::pack(tag::END, 0, 0, 0)).then(|| {
            let serial = self.end_serial.wrapping_sub(self.rest.len() as u64);
            self.rest = rest;
            Leaf { serial, names: [domain, name], ticks: [start, finish] }
        })
    }

    /// Takes the next record if it is `End(0)`, and returns its ticks.
    #[inline(always)]
    pub fn end_of_innermost(&mut self) -> Option<u64> {
        self.rest.first().filter(|[head, _]| *head == Head::pack(tag::END, 0, 0, 0))?;
        self.raw().ok().map(|[_, ticks]| ticks)
    }

    /// Whether the last record has another field.
    #[inline(always)]
    pub fn has_field(&self) -> bool {
        self.rest.first().is_some_and(|words| Head::unpack(words[0]).tag == tag::FIELD)
    }

    /// The last record's next field.
    #[inline(always)]
    pub fn field(&mut self) -> Result<Field<'a>, Malformed> {
        let [head, payload] = self.raw()?;
        let head = Head::unpack(head);
        let key = self.name(head.b)?;
        let value = match head.flags {
            value_type::BOOL => Value::Bool(payload != 0),
            value_type::INT => Value::Int(payload as i64),
            value_type::UINT => Value::Uint(payload),
            value_type::FLOAT => Value::Float(f64::from_bits(payload)),
            value_type::TEXT => Value::Text(self.bytes(payload)?),
            value_type::INTS => Value::Ints(self.bytes(payload)?),
            value_type::UINTS => Value::Uints(self.bytes(payload)?),
            value_type::FLOATS => Value::Floats(self.bytes(payload)?),
            value_type::ITEMS => Value::Items(self.bytes(payload)?),
            value_type::NONE => Value::Absent,
            _ => return Err(Malformed),
        };
        Ok((key, value))
    }

    #[inline(always)]
    fn beginning(&mut self, head: Head, serial: u64) -> Result<SpanStart<'a>, Malformed> {
        let parent = if head.flags & EXPLICIT != 0 { Some(self.context()?) } else { None };
        Ok(SpanStart { serial, parent, domain: self.name(head.a)?, name: self.name(head.b)? })
    }

    #[inline(always)]
    fn raw(&mut self) -> Result<Words, Malformed> {
        self.rest.split_off_first().copied().ok_or(Malformed)
    }

    fn body<const N: usize>(&mut self) -> Result<&'a [Words; N], Malformed> {
        self.rest.split_off(..N).and_then(<[_]>::first_chunk).ok_or(Malformed)
    }

    #[inline(always)]
    fn context(&mut self) -> Result<SpanContext, Malformed> {
        Ok(SpanContext::unpack([self.raw()?, self.raw()?]))
    }

    #[inline(always)]
    fn name(&mut self, id: u32) -> Result<Name<'a>, Malformed> {
        if id != 0 {
            return Ok(Name { id, text: &[] });
        }
        let [len, _] = self.raw()?;
        self.bytes(len).map(Name::inline)
    }

    #[inline(always)]
    fn bytes(&mut self, len: u64) -> Result<&'a [u8], Malformed> {
        if len > MAX_TEXT as u64 {
            return Err(Malformed);
        }
        let len = len as usize;
        let words = self.rest.split_off(..len.div_ceil(RECORD_BYTES)).ok_or(Malformed)?;
        // SAFETY: the words hold at least `len` initialised bytes, and bytes need no alignment.
        Ok(unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), len) })
    }
}
