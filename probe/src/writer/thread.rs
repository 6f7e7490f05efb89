//! Turns one thread's markers into records, and keeps them consistent when the pool is full.
//!
//! A marker that finds no room is *refused*: it is dropped and counted, as is everything nested in
//! it. So refused frames are always the innermost ones, and a count is enough to track them. The
//! time until recording resumes is a *gap*.
//!
//! The chunk always has room for one `END` for each frame and for one `GAP`, so a span that was
//! begun can always be ended.

use super::stream::{CONTEXT_RECORDS, Group, field_records, name_records};
use super::{Annotation, Kind, Marker, Nested, Selector, Token};
use crate::amendment::Amendment;
use crate::record::{CUT, EXPLICIT, Head, Keyed, KeyedFlags, UNTIED, Words, tag};
use crate::runtime::Note;
use crate::segment::{CHUNK_RECORDS, Priority};
use crate::table::Binding;
use crate::thread_state::stack::{Frame, Identity, Origin, Stack};
use crate::thread_state::{Stream, ThreadWriter};
use crate::{Field, Loss, MAX_DEPTH, Name, SpanContext, clock, process};

/// The largest group. It fits a chunk beside the reserve of the deepest stack.
const MAX_GROUP: usize = CHUNK_RECORDS - MAX_DEPTH - 4;
const ENTER_RECORDS: usize = 1 + CONTEXT_RECORDS;
const _: () = assert!(MAX_DEPTH * ENTER_RECORDS < MAX_GROUP, "an inherited stack must fit a chunk");

/// The span that an annotation is for.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// The frame with so many above it.
    Frame(usize),
    Opened(u64),
    Keyed(Keyed),
}

impl ThreadWriter {
    /// Moves to another segment, or to none. Open spans stay on as parents that are ended elsewhere.
    pub fn rebind(&mut self, binding: &Binding) -> bool {
        self.push_deferred_frames();
        self.stream = Stream::new(binding);
        self.inherited = binding.inherited;
        self.in_gap = self.refused > 0;
        for frame in self.stack.frames_mut() {
            frame.origin = Origin::Foreign;
        }
        if !self.stack.frames().is_empty() {
            // Launches under the inherited spans need them on record, even with no new marker.
            self.next_chunk(0, Priority::Normal);
            for index in 0..self.stack.depth() {
                self.send_state(self.stack.frames()[index].context);
            }
        }
        self.stack.allocate() && self.skipped.allocate()
    }

    /// What deferred frames, [`begin_nested`](Self::begin_nested) and [`end_innermost`](Self::end_innermost)
    /// take for granted.
    pub fn allows_fast_path(&self) -> bool {
        self.stream.uses_tsc && !self.in_gap
    }

    #[inline(always)]
    fn fits(&self, records: usize) -> bool {
        self.stream.fits(records + self.stack.depth() + 1)
    }

    #[inline(always)]
    fn reserve(&mut self, records: usize, priority: Priority) -> bool {
        self.fits(records) || self.next_chunk(records, priority)
    }

    #[cold]
    fn next_chunk(&mut self, records: usize, priority: Priority) -> bool {
        let first = !self.stream.has_chunk();
        if self.stream.advance(priority).is_none() {
            return false;
        }
        if first {
            let now = self.stream.now();
            self.stream.write(|group| {
                if self.name != 0 {
                    group.raw([Head::pack(tag::THREAD, 0, 0, self.name), now]);
                }
                for frame in self.stack.frames() {
                    write_enter(group, now, &frame.context);
                }
                if self.in_gap {
                    group.raw([Head::pack(tag::GAP, 0, 0, 0), now]);
                }
            });
        }
        self.fits(records) || self.stream.advance(priority).is_some()
    }

    /// Makes room for a new frame's records and its end, or counts the frame as refused.
    #[inline(always)]
    fn admit_frame(&mut self, records: usize) -> bool {
        (!self.in_gap && !self.stack.is_full() && self.fits(records + 1))
            || self.admit_frame_slowly(records + 1)
    }

    #[cold]
    fn admit_frame_slowly(&mut self, records: usize) -> bool {
        if self.refused == 0 {
            self.too_deep = self.stack.is_full();
            if !self.too_deep && self.resume() && self.reserve(records, Priority::Normal) {
                return true;
            }
        }
        self.refuse_frame();
        false
    }

    pub fn refuse_frame(&mut self) {
        self.refused = self.refused.saturating_add(1);
        if !self.in_gap {
            self.in_gap = true;
            self.write_time(tag::GAP, 0);
        }
    }

    #[cold]
    pub fn end_refused_frame(&mut self) {
        self.refused = self.refused.saturating_sub(1);
        if self.refused == 0 {
            self.too_deep = false;
            self.resume();
        }
    }

    /// Ends a gap if the pool allows. False if the gap goes on.
    fn resume(&mut self) -> bool {
        if self.in_gap && self.stream.pool_has_room() && self.reserve(1, Priority::Normal) {
            self.in_gap = false;
            self.write_time(tag::RESUME, 0);
        }
        !self.in_gap
    }

    #[inline(always)]
    fn write_time(&mut self, tag: u8, a: u32) {
        let now = self.stream.now();
        self.stream.write(|group| group.raw([Head::pack(tag, 0, a, 0), now]));
    }

    #[cold]
    fn count_refused_span(&self) {
        self.stream.count_loss(if self.too_deep { Loss::TooDeep } else { Loss::PoolFull }, 1);
    }

    /// The size of a group of `records` and `fields`, and as many of the fields as a group holds.
    #[inline(always)]
    fn with_fields<'f, 'a>(
        &self,
        records: usize,
        fields: &'f [Field<'a>],
    ) -> (usize, &'f [Field<'a>]) {
        let mut total = records;
        for (index, field) in fields.iter().enumerate() {
            let grown = total + field_records(field);
            if grown > MAX_GROUP {
                self.stream.count_loss(Loss::Detail, fields.len() - index);
                return (total, &fields[..index]);
            }
            total = grown;
        }
        (total, fields)
    }

    /// Tells the engine the `tracestate` of a context that a record is about to name. It does so each
    /// time, because the engine reads threads in any order, and forgets what is not in use.
    #[inline(always)]
    fn send_state(&mut self, context: SpanContext) {
        #[inline(never)]
        fn send(writer: &mut ThreadWriter, context: SpanContext) {
            context.read_tracestate(|text| {
                let text = Name::inline(text);
                // With no room, the engine counts the spans that come to lack it.
                if writer.refused == 0 && writer.reserve(1 + name_records(&text), Priority::Normal)
                {
                    writer.stream.write(|group| {
                        group.raw([Head::pack(tag::STATE, 0, 0, 0), context.state_id.into()]);
                        group.name(&text);
                    });
                }
            });
        }
        if context.state_id != 0 {
            send(self, context);
        }
    }

    /// The same for the parent of a new span. A root links to the inherited context.
    #[inline(always)]
    fn send_state_above(&mut self, parent: Option<SpanContext>) {
        self.send_state(parent.and_then(SpanContext::valid).unwrap_or(self.inherited.context));
    }

    /// The other SDK's span, if it became current after our innermost frame did.
    #[inline(always)]
    fn newer_ambient(&self, ambient: Option<&SpanContext>) -> Option<SpanContext> {
        let seen = |top: &Frame, span| top.ambient == span || top.context.span == span;
        ambient
            .filter(|ambient| !self.stack.top().is_some_and(|top| seen(top, ambient.span)))
            .copied()
    }

    /// What a span begun now would have as its parent.
    pub fn current(&self, ambient: Option<&SpanContext>) -> Option<SpanContext> {
        self.newer_ambient(ambient)
            .or_else(|| self.stack.top().map(|top| top.context))
            .or_else(|| self.inherited.parent())
    }

    #[inline(always)]
    fn ambient_id(&self, ambient: Option<&SpanContext>) -> u64 {
        match ambient {
            Some(ambient) => ambient.span,
            None => self.stack.top().map_or(0, |top| top.ambient),
        }
    }

    /// The parent of a span that gets no frame.
    pub fn parent_of(&self, marker: &Marker<'_>) -> Option<SpanContext> {
        marker.parent.map_or_else(|| self.current(marker.ambient), |parent| parent.valid())
    }

    /// A guarded frame is found by its token, which is the span's id.
    #[inline(always)]
    fn push(&mut self, context: SpanContext, ambient: u64, identity: Identity) {
        let (identity, skipped_before) = match identity.kind {
            Kind::Guarded => (Identity::guarded(context.span), 0),
            _ => (identity, self.skipped.count),
        };
        self.stack.push(Frame { context, ambient, identity, skipped_before, origin: Origin::Here });
    }

    pub fn begin(&mut self, marker: &Marker<'_>, kind: Kind, key: u64, at: Option<u64>) -> Token {
        // The innermost frame is the parent unless the record names another.
        let explicit = match marker.parent {
            Some(parent) => Some(*parent),
            None => self.newer_ambient(marker.ambient).or_else(|| match self.stack.top() {
                Some(_) => None,
                None => self.inherited.parent(),
            }),
        };
        let explicit = explicit.map(|parent| self.stream.seed.sampler.adopt(parent));
        if explicit.is_some() || self.stack.top().is_none() {
            self.send_state_above(explicit);
        }
        let (records, fields) = self.with_fields(begin_records(marker, &explicit), marker.fields);
        if !self.admit_frame(records) {
            self.count_refused_span();
            return Token::REFUSED;
        }
        let parent = explicit.as_ref().or(self.stack.top().map(|top| &top.context));
        let parent = parent.filter(|parent| **parent != SpanContext::NONE);
        let context = self.stream.seed.context(self.stream.serial(), parent);
        let ambient = self.ambient_id(marker.ambient);
        self.push(context, ambient, Identity { key, domain: marker.domain.id, kind });
        let now = at.unwrap_or_else(|| self.stream.now());
        self.stream.write(|group| {
            write_begin(group, [tag::BEGIN, 0], now, marker, &explicit);
            group.fields(fields);
        });
        Token(context.span)
    }

    /// [`begin`](Self::begin) for the usual ITT task: a child of the innermost frame, or one with
    /// nothing around it, of which a library can have millions.
    #[inline(always)]
    pub fn begin_nested(&mut self, marker: &Nested<'_>, kind: Kind) -> Option<Token> {
        let records = 2 + marker.fields.iter().map(field_records).sum::<usize>();
        if !self.deferred.is_empty() || self.stack.is_full() || !self.fits(records) {
            return None;
        }
        let (parent, ambient) = match self.stack.top() {
            Some(top) => (Some(&top.context), top.ambient),
            None if self.inherited.context.span == 0 => (None, 0),
            None => return None,
        };
        if marker.ambient != 0 && marker.ambient != ambient {
            return None;
        }
        let context = self.stream.seed.context(self.stream.serial(), parent);
        self.push(context, ambient, Identity { key: 0, domain: marker.domain.get(), kind });
        self.deferred.allow_above(self.stack.depth());
        self.write_plain_begin(marker);
        Some(Token(context.span))
    }

    #[inline(always)]
    pub(super) fn write_plain_begin(&mut self, marker: &Nested<'_>) {
        self.stream.write(
            #[inline(always)]
            |group| {
                let head = Head::pack(tag::BEGIN, 0, marker.domain.get(), marker.name.get());
                group.prefetch_ahead();
                group.raw([head, clock::ticks(true)]);
                group.fields(marker.fields);
            },
        );
    }

    /// [`end`](Self::end) for the usual case: the innermost frame is the one.
    #[inline(always)]
    pub fn end_innermost(&mut self, selector: Selector) -> Option<()> {
        let top = self.stack.top().filter(|_| self.deferred.is_empty())?;
        let is_token = matches!(selector, Selector::Token(_));
        if !(selector.matches(&top.identity) && (is_token || self.skipped.has_none_inside(top))) {
            return None;
        }
        self.stream.write(|group| group.raw([Head::pack(tag::END, 0, 0, 0), clock::ticks(true)]));
        self.stack.remove(0);
        self.deferred.allow_above(self.stack.depth());
        Some(())
    }

    /// Ends the frame with so many above it. ITT tasks inside a marker or a task go with it: one that
    /// is never ended would otherwise be the parent of all that follows on the thread.
    pub fn end(&mut self, mut above: usize, kind: Kind) {
        let now = self.stream.now();
        let mut remove = |stack: &mut Stack<Frame>, above: usize, flags| {
            self.stream
                .write(|group| group.raw([Head::pack(tag::END, flags, above as u32, 0), now]));
            stack.remove(above);
        };
        // A region may outlast a task, but no library can know of a marker.
        let is_cut = |frame: &Frame| {
            matches!(
                (kind, frame.identity.kind),
                (Kind::Guarded | Kind::IttTask, Kind::IttTask) | (Kind::Guarded, Kind::IttRegion)
            )
        };
        while let Some((inner, _)) = self.stack.find(is_cut)
            && inner < above
        {
            remove(&mut self.stack, inner, CUT);
            above -= 1;
        }
        remove(&mut self.stack, above, 0);
    }

    /// Removes the frame with so many above it, and leaves its span open.
    pub fn untie(&mut self, above: usize) {
        let now = self.stream.now();
        self.stream.write(|group| group.raw([Head::pack(tag::END, UNTIED, above as u32, 0), now]));
        self.stack.remove(above);
    }

    /// The frame that `selector` means, or else the place of the skipped one.
    #[inline(always)]
    pub fn find(&self, selector: Selector) -> Result<(usize, &Frame), Option<usize>> {
        let found = self.stack.find(|frame| selector.matches(&frame.identity));
        match self.skipped.find(|it| selector.matches(it), found.map(|(_, frame)| frame)) {
            Some(skipped) => Err(Some(skipped)),
            None => found.ok_or(None),
        }
    }

    #[inline(always)]
    pub fn skip(&mut self, identity: Identity) {
        if self.refused > 0 { self.refuse_frame() } else { self.skipped.push(identity) }
    }

    pub fn enter(
        &mut self,
        context: SpanContext,
        origin: Origin,
        ambient: Option<&SpanContext>,
    ) -> Token {
        self.send_state(context);
        if !self.admit_frame(ENTER_RECORDS) {
            return Token::REFUSED;
        }
        let context = self.stream.seed.sampler.adopt(context);
        let ambient = self.ambient_id(ambient);
        // Not the span's id, which is the token of the frame that may have begun it.
        let key = context.span ^ (1 << 63);
        let identity = Identity::guarded(key);
        self.stack.push(Frame { context, ambient, identity, skipped_before: 0, origin });
        let now = self.stream.now();
        self.stream.write(|group| write_enter(group, now, &context));
        Token(key)
    }

    /// Begins a span under exactly `parent`, with no frame. `None` if it was refused.
    pub fn open(
        &mut self,
        marker: &Marker<'_>,
        parent: Option<SpanContext>,
        start: u64,
        keyed: Option<Keyed>,
    ) -> Option<SpanContext> {
        let parent = parent.map(|parent| self.stream.seed.sampler.adopt(parent));
        self.send_state_above(parent);
        let (records, fields) = self.with_fields(1 + begin_records(marker, &parent), marker.fields);
        if self.refused > 0
            || !self.stream.pool_has_room()
            || !self.reserve(records, Priority::Normal)
        {
            self.count_refused_span();
            return None;
        }
        let context = self.stream.seed.context(self.stream.serial(), parent.as_ref());
        self.stream.write(|group| {
            let flags = keyed.as_ref().map_or(0, KeyedFlags::of);
            write_begin(group, [tag::OPEN, flags], start, marker, &parent);
            if let Some(keyed) = keyed {
                group.raw([keyed.key, keyed.at_ns]);
            }
            group.fields(fields);
        });
        Some(context)
    }

    pub fn close(&mut self, subject: Words, flags: u8) {
        if !self.reserve(2, Priority::Closing) {
            return self.stream.count_loss(Loss::Detail, 1);
        }
        let now = self.stream.now();
        self.stream.write(|group| {
            group.raw([Head::pack(tag::CLOSE, flags, 0, 0), now]);
            group.raw(subject);
        });
    }

    /// How records reach the span of a frame, if it is ours.
    pub fn target(above: usize, frame: &Frame) -> Option<Target> {
        match frame.origin {
            Origin::Here => Some(Target::Frame(above)),
            Origin::Opened => Some(Target::Opened(frame.context.span)),
            Origin::Foreign => None,
        }
    }

    pub fn annotate(&mut self, target: Target, annotation: Annotation<'_>) {
        let (tag, name, fields) = match annotation {
            Annotation::Fields(fields) => (tag::ANNOTATE, Name::inline(b""), fields),
            Annotation::Event(name, fields) => (tag::EVENT, name, fields),
            Annotation::Failure(message) => (tag::FAIL, Name::inline(message), &[][..]),
            Annotation::Link(reason, context, fields) => {
                self.send_state(context);
                (tag::LINK, reason, fields)
            }
            Annotation::Amendment(amendment) => {
                if let Amendment::Import(context, _) = amendment {
                    self.send_state(context);
                }
                (tag::AMEND, amendment.pack().0, &[][..])
            }
        };
        let body = if tag == tag::AMEND { Amendment::RECORDS } else { CONTEXT_RECORDS };
        let (records, fields) = self.with_fields(2 + body + name_records(&name), fields);
        if !self.reserve(records, Priority::Normal) {
            return self.stream.count_loss(Loss::Detail, 1);
        }
        // Reading the clock is most of a record's cost, and only events and their order need it.
        let is_timeless = matches!(target, Target::Frame(_)) && tag != tag::EVENT;
        let now = if is_timeless { 0 } else { self.stream.now() };
        self.stream.write(|group| {
            match target {
                Target::Frame(above) => group.raw([Head::pack(tag, 0, above as u32, name.id), now]),
                Target::Opened(span) => {
                    group.raw([Head::pack(tag, EXPLICIT, 0, name.id), now]);
                    group.raw([span, 0]);
                }
                Target::Keyed(keyed) => {
                    group.raw([Head::pack(tag, KeyedFlags::of(&keyed), 0, name.id), now]);
                    group.raw([keyed.key, 0]);
                }
            }
            group.name(&name);
            match annotation {
                Annotation::Link(_, context, _) => group.context(&context),
                Annotation::Amendment(it) => it.pack().1.into_iter().for_each(|it| group.raw(it)),
                _ => {}
            }
            group.fields(fields);
        });
    }

    /// Writes a record that belongs to no frame of its own, or counts it as left out.
    #[inline(always)]
    fn write_detail(&mut self, records: usize, fill: impl FnOnce(&mut Group<'_>)) {
        if self.reserve(records, Priority::Normal) {
            self.stream.write(fill);
        } else {
            self.stream.count_loss(Loss::Detail, 1);
        }
    }

    #[inline(always)]
    pub fn rename_innermost(&mut self, name: Name<'_>, former_key: u32) {
        let is_ours = |top: &Frame| top.origin == Origin::Here && self.skipped.has_none_inside(top);
        if self.refused == 0 && self.stack.top().is_some_and(is_ours) {
            self.write_detail(1 + name_records(&name), |group| {
                group.raw([Head::pack(tag::RENAME, 0, former_key, name.id), 0]);
                group.name(&name);
            });
        }
    }

    pub fn sample(&mut self, domain: Name<'_>, name: Name<'_>, value: &Field<'_>) {
        let records = 1 + name_records(&domain) + name_records(&name) + field_records(value);
        let now = self.stream.now();
        self.write_detail(records, |group| {
            group.raw([Head::pack(tag::SAMPLE, 0, domain.id, name.id), now]);
            group.name(&domain);
            group.name(&name);
            group.fields(std::slice::from_ref(value));
        });
    }

    pub fn runtime_note(&mut self, Note { topic, number, reason, detail }: &Note<'_>) {
        let now = self.stream.now();
        self.write_detail(2 + name_records(reason) + name_records(detail), |group| {
            group.raw([Head::pack(tag::RUNTIME, 0, detail.id, reason.id), now]);
            group.raw([*topic as u64, *number]);
            group.name(reason);
            group.name(detail);
        });
    }

    pub fn set_name(&mut self, name: u32) {
        self.name = name;
        // Many named threads never have a marker, and need no chunk.
        if name != 0 && self.stream.has_chunk() {
            self.write_detail(1, |group| group.raw([Head::pack(tag::THREAD, 0, 0, name), 0]));
        }
    }

    /// Writes what a vendor library reported. False if there is no room.
    pub fn device_record(&mut self, tag: u8, body: &[Words], name: Name<'_>) -> bool {
        let has_room = self.reserve(1 + body.len() + name_records(&name), Priority::Normal);
        if has_room {
            self.stream.write(|group| {
                group.raw([Head::pack(tag, 0, 0, name.id), 0]);
                body.iter().for_each(|words| group.raw(*words));
                group.name(&name);
            });
        }
        has_room
    }
}

#[inline(always)]
fn begin_records(marker: &Marker<'_>, parent: &Option<SpanContext>) -> usize {
    let context = if parent.is_some() { CONTEXT_RECORDS } else { 0 };
    1 + context + name_records(&marker.domain) + name_records(&marker.name)
}

#[inline(always)]
fn write_begin(
    group: &mut Group<'_>,
    [tag, flags]: [u8; 2],
    ticks: u64,
    marker: &Marker<'_>,
    parent: &Option<SpanContext>,
) {
    group.prefetch_ahead();
    let flags = if parent.is_some() { flags | EXPLICIT } else { flags };
    group.raw([Head::pack(tag, flags, marker.domain.id, marker.name.id), ticks]);
    if let Some(parent) = parent {
        group.context(parent);
    }
    group.name(&marker.domain);
    group.name(&marker.name);
}

fn write_enter(group: &mut Group<'_>, ticks: u64, context: &SpanContext) {
    group.raw([Head::pack(tag::ENTER, 0, 0, 0), ticks]);
    group.context(context);
}

impl KeyedFlags {
    pub(super) fn of(keyed: &Keyed) -> u8 {
        let flag = |flag, is_set: bool| if is_set { flag } else { 0 };
        Self::KEYED
            | flag(Self::END_IS_OPTIONAL, keyed.end_is_optional)
            | flag(Self::MAY_BE_UNKNOWN, process::control().has_paused())
    }
}
