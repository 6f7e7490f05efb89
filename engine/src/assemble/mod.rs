//! Builds the spans of one process from its records.
//!
//! Threads are read one after another, so records of different threads arrive out of order.
//! Whatever involves two threads, such as finding the parent of a kernel, waits for the
//! *watermark*: the time before which the records of all threads have arrived.

mod counters;
mod device;
mod history;
mod opened;
mod partial;
mod silence;
mod stalls;
mod stand_ins;
mod thread;
mod trace_states;
mod usual;

use counters::{Counter, Counters};
use device::{DeviceJoin, View};
use kernspan_host::cards::CardSample;
use kernspan_host::{Observation, Watch};
use kernspan_model::window::Window;
use kernspan_model::{Anomaly, Attribute, Link, Parentage, Sibling, Siblings, Text, Value, keys};
use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::control::Control;
use kernspan_probe::reader::{Leaf, Malformed, Reader, Record, Records, Run, SpanStart, Subject};
use kernspan_probe::runtime::Topic;
use kernspan_probe::writer::{Amendment, Keyed};
use kernspan_probe::{CallRole, MAX_DEPTH, Name, Seed, SpanContext};
use opened::{Action, OpenedSpans, Subject as Opened};
pub(crate) use partial::Output;
use partial::{Change, Partial, parentage};
use stalls::Stalls;
use thread::{Frame, Thread, Threads};

use crate::names::Names;
use crate::opentelemetry::VersionCheck;
use crate::sink_set::SPANS_PER_EXPORT;
use crate::timeline::{TickScale, Timeline};

/// How many records of one kind may wait for the watermark.
const MAX_WAITING: usize = 250_000;

pub(crate) struct Assembler {
    pub names: Names,
    pub output: Output,
    seed: Seed,
    /// The serial of the last span that was begun.
    serial: u64,
    /// The context in the process's `TRACEPARENT`. Traces that do not join it link to it.
    inherited: Option<SpanContext>,
    uses_tsc: bool,
    threads: Threads,
    opened: OpenedSpans,
    counters: Counters,
    devices: DeviceJoin,
    pub stalls: Stalls,
    pub opentelemetry: VersionCheck,
    /// The latest time at which the process is known to have run.
    last_ns: u64,
}

impl Assembler {
    pub fn new(reader: &Reader, records_stalls: bool) -> Self {
        let (seed, mut output) = (reader.seed(), Output::default());
        output.usual = records_stalls.then(Default::default);
        Self {
            names: Names::default(),
            output,
            seed,
            serial: 0,
            inherited: reader.inherited(),
            uses_tsc: reader.uses_tsc(),
            threads: Threads::default(),
            opened: OpenedSpans::default(),
            counters: Counters::new(seed),
            devices: DeviceJoin::new(seed),
            stalls: Stalls::default(),
            opentelemetry: VersionCheck::default(),
            last_ns: 0,
        }
    }

    /// Takes the next records of one thread. `full` is called whenever there is a batch of spans.
    pub fn read(
        &mut self,
        run: &Run,
        keep_history: bool,
        timeline: &Timeline,
        mut full: impl FnMut(&mut Output),
    ) {
        let mut thread = self.threads.take(run.thread, keep_history);
        let mut records = run.records();
        self.devices.now_ns = monotonic_ns();
        while !records.is_empty() {
            if self.read_batch(&mut thread, &mut records, timeline).is_err() {
                self.output.counts[Anomaly::Garbled] += 1;
                break;
            }
            if self.output.has_batch() {
                full(&mut self.output);
            }
        }
        self.last_ns = self.last_ns.max(thread.last_ns);
        match &mut self.output.usual {
            Some(usual) => self.stalls.take_silences(&mut thread, &self.opened, usual),
            None => thread.silences.clear(),
        }
        if run.is_last {
            self.stalls.end_thread(thread.id);
            thread.abandon(thread.last_ns, &mut self.output);
        }
        self.threads.put_back(thread, run.is_last);
        if self.output.trace_states.is_full() {
            let opened = self.opened.spans().flat_map(Partial::state_ids);
            let open = self.threads.state_ids().chain(opened);
            self.output.trace_states.evict_unused(open.chain(self.inherited.map(|it| it.state_id)));
        }
    }

    fn read_batch(
        &mut self,
        thread: &mut Thread,
        records: &mut Records<'_>,
        timeline: &Timeline,
    ) -> Result<(), Malformed> {
        let scale = timeline.scale(self.uses_tsc).until(self.devices.now_ns);
        while !records.is_empty() && !self.output.has_batch() {
            let (ticks, record) = records.record()?;
            let ns = scale.ns(ticks);
            match record {
                Record::Begin(beginning) => {
                    if thread.depth() >= MAX_DEPTH {
                        return Err(Malformed);
                    }
                    let ns = thread.before_change(ns);
                    let parent = beginning.parent.as_ref().or(thread.current());
                    let mut partial = self.begin(&beginning, parent, thread.id, ns, timeline);
                    name_thread(&mut partial, thread.name_for(beginning.parent.is_some()));
                    self.read_fields(records, &mut partial.span.attributes)?;
                    // Most spans have no children, and need not go on the stack.
                    match records.end_of_innermost() {
                        Some(ticks) => {
                            let ns = thread.before_leaving(scale.ns(ticks), &partial.span);
                            self.output.end(partial, ns);
                            if records.clone().leaf().is_some() {
                                self.read_siblings(thread, records, scale, timeline);
                            }
                        }
                        None => thread.push(Frame::Span(partial)),
                    }
                }
                Record::End(above) => {
                    let ns = thread.before_change(ns);
                    if let Frame::Span(partial) = thread.remove(above).ok_or(Malformed)? {
                        let ns = timeline.end_with_drift(partial.start_ns, ns);
                        self.output.end(partial, ns);
                    }
                }
                Record::Cut(above) => {
                    let ns = thread.before_change(ns);
                    if let Frame::Span(partial) = thread.remove(above).ok_or(Malformed)? {
                        self.output.end_unfinished(partial, ns);
                    }
                }
                Record::Untie(above) => {
                    thread.before_change(ns);
                    if let Frame::Span(mut partial) = thread.remove(above).ok_or(Malformed)? {
                        let attribute = (keys::ASYNC.into(), Value::Bool(true));
                        partial.span.attributes.push(attribute);
                        self.opened.open(partial, &mut self.output);
                    }
                }
                Record::Rename(name, former_key) => {
                    let partial = thread.span_mut(0).ok_or(Malformed)?;
                    partial.rename(self.names.text(name), self.names.by_id(former_key));
                }
                Record::State(id, text) => self.output.trace_states.remember(id, text),
                Record::Thread(name) => thread.name = Some(self.names.text(name)),
                Record::Sample(domain, name) => {
                    let mut fields = Vec::new();
                    self.read_fields(records, &mut fields)?;
                    let value = match fields.pop().ok_or(Malformed)?.1 {
                        // An integer that OTLP cannot hold.
                        Value::Text(digits) => Value::Float(digits.parse().map_err(|_| Malformed)?),
                        number => number,
                    };
                    let [domain, name] = [domain, name].map(|name| self.names.text(name));
                    let sample = counters::sample(timeline.wall(ns), value);
                    self.counters.add(
                        Counter { domain, name, card: None },
                        ns,
                        sample,
                        &mut self.output,
                    );
                }
                Record::Enter(context) => {
                    if thread.depth() >= MAX_DEPTH {
                        return Err(Malformed);
                    }
                    let ns = thread.before_change(ns);
                    self.stalls.resume(thread.id, context, ns);
                    thread.push(Frame::Entered(context));
                }
                Record::Open(beginning) => {
                    self.open((beginning, None), [ticks, ns], thread, records, timeline)?
                }
                Record::OpenKeyed(beginning, keyed) => {
                    self.open((beginning, Some(keyed)), [ticks, ns], thread, records, timeline)?
                }
                Record::Close(span) => {
                    thread.before_change(ns);
                    self.opened.act_later(Opened::Id(span), ticks, ns, Action::End);
                    self.last_ns = self.last_ns.max(ns);
                }
                Record::CloseKeyed(key) => {
                    thread.before_change(ns);
                    self.opened.act_later(Opened::Key(key), ticks, ns, Action::End);
                    self.last_ns = self.last_ns.max(ns);
                }
                Record::Annotate(Subject::Frame(above)) => {
                    let partial = thread.span_mut(above).ok_or(Malformed)?;
                    self.read_fields(records, &mut partial.span.attributes)?;
                }
                Record::Amend(Subject::Frame(above), Amendment::Kind(kind)) => {
                    let partial = thread.span_mut(above).ok_or(Malformed)?;
                    partial.apply(Change::Kind(kind), ns, &mut self.output.counts);
                }
                Record::Amend(subject, amendment) => {
                    let Subject::Opened(span) = subject else { return Err(Malformed) };
                    let action = match amendment {
                        Amendment::Kind(kind) => Action::Change(Change::Kind(kind)),
                        Amendment::Name(name) => {
                            Action::Change(Change::Name(self.names.text(name)))
                        }
                        Amendment::Backdate(ns) => Action::Change(Change::Backdate(ns)),
                        Amendment::Discard => Action::Discard,
                        Amendment::Import(context, time) => Action::Import(context, time),
                    };
                    self.opened.act_later(Opened::Id(span), ticks, ns, action);
                }
                Record::Annotate(subject)
                | Record::Event(subject, _)
                | Record::Fail(subject, _)
                | Record::Link(subject, ..) => {
                    let mut attributes = Vec::new();
                    self.read_fields(records, &mut attributes)?;
                    let change = match record {
                        Record::Event(_, name) => Change::Event(self.names.text(name), attributes),
                        Record::Fail(_, message) => Change::Fail(self.names.text(message)),
                        Record::Link(_, reason, context) => {
                            let reason = Some(self.names.text(reason)).filter(|it| !it.is_empty());
                            let reason = reason.map(|it| (keys::LINK.into(), Value::Text(it)));
                            attributes.splice(..0, reason);
                            Change::Link(Link { context, attributes, ..Link::default() })
                        }
                        _ => Change::Attributes(attributes),
                    };
                    match subject {
                        Subject::Frame(above) => {
                            // Only an event has a time.
                            let ns = thread.advance_to(if ticks == 0 { 0 } else { ns });
                            let partial = thread.span_mut(above).ok_or(Malformed)?;
                            partial.apply(change, ns, &mut self.output.counts);
                        }
                        Subject::Opened(span) => self.opened.act_later(
                            Opened::Id(span),
                            ticks,
                            ns,
                            Action::Change(change),
                        ),
                        Subject::Keyed(key) => self.opened.act_later(
                            Opened::Key(key),
                            ticks,
                            ns,
                            Action::Change(change),
                        ),
                    }
                }
                Record::Runtime(note) if note.topic == Topic::TimedMarker => {
                    thread.span_mut(0).inspect(|marker| self.devices.expect_step(&marker.span));
                }
                Record::Runtime(note) if note.topic == Topic::Collective => {
                    if let Some(Partial { span, start_ns }) = thread.span_mut(0) {
                        self.output.rank = span.count(keys::RANK).or(self.output.rank);
                        self.devices.expect_collective(span, *start_ns);
                    }
                }
                Record::Runtime(note) if note.topic == Topic::OpenTelemetry => {
                    self.opentelemetry.note(self.names.text(note.reason), note.number == 1)
                }
                Record::Runtime(note) if self.output.usual.is_some() => {
                    self.stalls.note(note, thread, ns, &self.names)
                }
                Record::Runtime(_) => {}
                Record::Gap | Record::Resume => {
                    thread.before_change(ns);
                    thread.in_gap = record == Record::Gap;
                }
                Record::Work(work, name) => {
                    self.devices.add_work(work, name, &self.names, &mut self.output.counts)
                }
                Record::Call(call, reason) if call.role == CallRole::Profiler => {
                    self.stalls.note_profiler(&call, self.names.text(reason))
                }
                Record::Call(call, name) => {
                    self.devices.add_call(call, self.names.text(name), &mut self.output.counts)
                }
            }
        }
        Ok(())
    }

    /// A fast path for consecutive spans of one domain with no children or fields, such as operators.
    #[inline(never)]
    fn read_siblings(
        &mut self,
        thread: &mut Thread,
        records: &mut Records<'_>,
        scale: TickScale,
        timeline: &Timeline,
    ) {
        let (Some(&parent), None, Some(Leaf { serial, names: [domain, _], .. })) =
            (thread.current(), thread.name_for(false), records.clone().leaf())
        else {
            return;
        };
        let Siblings { shared, each, .. } = &mut self.output.siblings;
        shared.context = self.seed.context(serial, Some(&parent));
        shared.parentage = parentage(&self.seed, &parent, self.serial);
        (shared.parent, shared.thread) = (parent.span, thread.id);
        self.names.assign(&mut shared.scope, Name { id: domain, text: &[] });
        // A copy stays in registers.
        let mut rest = records.clone();
        while each.len() < SPANS_PER_EXPORT
            && let Some(Leaf { serial, names, ticks: [start, end] }) = rest.leaf()
            && let Some(&Text::Borrowed(name)) = self.names.by_id(names[1])
            && names[0] == domain
            && name.len() < Sibling::MAX_NAME_BYTES
        {
            let start_ns = scale.ns(start).max(thread.last_ns);
            let end_ns = scale.ns(end).max(start_ns);
            let (id, start) =
                (self.seed.context(serial, Some(&parent)).span, timeline.wall(start_ns));
            let own = Sibling { id, name, start, end: start.saturating_add(end_ns - start_ns) };
            if !thread.try_pass_leaf(end_ns) {
                own.write_on(shared);
                thread.before_change(start_ns);
                thread.before_leaving(end_ns, shared);
            }
            each.push(own);
            (*records, self.serial) = (rest.clone(), serial);
        }
        self.output.settle_siblings();
    }

    fn open(
        &mut self,
        (beginning, keyed): (SpanStart<'_>, Option<Keyed>),
        [ticks, ns]: [u64; 2],
        thread: &mut Thread,
        records: &mut Records<'_>,
        timeline: &Timeline,
    ) -> Result<(), Malformed> {
        // Such spans are all the markers that a scheduler writes.
        thread.before_change(ns);
        let start_ns = keyed.map(|keyed| keyed.at_ns).filter(|at_ns| *at_ns != 0).unwrap_or(ns);
        let parent = beginning.parent.as_ref();
        let mut partial = self.begin(&beginning, parent, thread.id, start_ns, timeline);
        partial.span.attributes.push((keys::ASYNC.into(), Value::Bool(true)));
        name_thread(&mut partial, thread.name.as_ref());
        self.read_fields(records, &mut partial.span.attributes)?;
        self.output.has_batched_generations |= partial.span.attribute(keys::PREEMPTIONS).is_some();
        let span = partial.span.context.span;
        self.opened.open(partial, &mut self.output);
        if let Some(keyed) = keyed {
            self.opened.give_key_later(span, keyed, ticks, ns);
        }
        self.last_ns = self.last_ns.max(ns);
        Ok(())
    }

    #[inline(always)]
    fn begin(
        &mut self,
        beginning: &SpanStart<'_>,
        parent: Option<&SpanContext>,
        thread: u32,
        ns: u64,
        timeline: &Timeline,
    ) -> Partial {
        let parent = parent.filter(|parent| parent.span != 0);
        let mut span = self.output.blank();
        span.context = self.seed.context(beginning.serial, parent);
        span.parent = parent.map_or(0, |parent| parent.span);
        self.serial = beginning.serial;
        span.parentage = match parent {
            Some(parent) => parentage(&self.seed, parent, self.serial),
            None => {
                span.links.extend(self.inherited.map(|link| Link::because("inherited", link)));
                Parentage::Own
            }
        };
        self.names.assign(&mut span.scope, beginning.domain);
        self.names.assign(&mut span.name, beginning.name);
        span.start = timeline.wall(ns);
        span.thread = thread;
        Partial { span, start_ns: ns }
    }

    #[inline(always)]
    fn read_fields(
        &mut self,
        records: &mut Records<'_>,
        attributes: &mut Vec<Attribute>,
    ) -> Result<(), Malformed> {
        while records.has_field() {
            if !self.names.read_field(records, attributes)? {
                self.output.counts[Anomaly::Detail] += 1;
            }
        }
        Ok(())
    }

    pub fn open_spans(&self) -> impl Iterator<Item = &SpanContext> {
        self.threads.spans().chain(self.opened.spans()).map(|open| &open.span.context)
    }

    pub fn finish_window(&mut self, window: Window, timeline: &Timeline) {
        let (mut span, (start_ns, end_ns)) = (self.output.blank(), window.time);
        span.context = SpanContext { sampled: true, ..self.devices.new_trace() };
        (span.parent, span.parentage, span.thread) = (0, Parentage::Own, 0);
        span.start = timeline.wall(start_ns);
        span.end = span.start.saturating_add(end_ns.saturating_sub(start_ns));
        window.write_on(&mut span);
        self.output.push(span);
    }

    /// The name and the UUID of each device that has done work.
    pub fn cards(&self) -> impl Iterator<Item = [&Text; 2]> {
        let texts =
            |[name, uuid]: &[u32; 2]| Some([self.names.by_id(*name)?, self.names.by_id(*uuid)?]);
        self.devices.cards.iter().filter_map(texts)
    }

    pub fn add_card_sample(&mut self, card: [Text; 2], sample: &CardSample, timeline: &Timeline) {
        self.counters.add_of_card(card, sample, timeline.wall(sample.ns), &mut self.output);
    }

    /// Finishes the counters' batches, however small.
    pub fn flush_counters(&mut self) {
        self.counters.advance_watermark(u64::MAX, &mut self.output);
    }

    /// The threads that the monitor is to sample now.
    pub fn watches(&mut self, now_ns: u64) -> Vec<Watch> {
        self.stalls.orders(&self.threads, &self.opened, &self.output, now_ns)
    }

    pub fn observe(&mut self, observation: Observation) {
        self.stalls.observe(observation, &self.threads);
    }

    /// Finishes the stalls that all is known of, or with `is_final` all that have ended. It must come
    /// before [`advance_watermark`](Self::advance_watermark), which ends the spans that they delayed.
    pub fn find_stalls(
        &mut self,
        (watermark_ns, is_final): (u64, bool),
        timeline: &Timeline,
        control: &Control,
    ) {
        let Self { seed, serial, threads, opened, .. } = self;
        let view = stalls::View {
            watermark_ns,
            is_final,
            seed,
            serial: *serial,
            threads,
            opened,
            timeline,
            control,
        };
        self.stalls.advance(&view, &mut self.output);
    }

    /// Does the work that was waiting for all threads to be read up to `watermark_ns`.
    pub fn advance_watermark(
        &mut self,
        watermark_ns: u64,
        timeline: &Timeline,
        full: impl FnMut(&mut Output),
    ) {
        self.opened.advance_watermark(watermark_ns, &mut self.threads, timeline, &mut self.output);
        self.counters.advance_watermark(watermark_ns, &mut self.output);
        let view = View {
            watermark_ns,
            serial: self.serial,
            threads: &self.threads,
            names: &self.names,
            timeline,
        };
        self.devices.advance_watermark(&view, &mut self.output, full);
        self.threads.evict_old_history(watermark_ns);
    }

    /// Ends what is still open, at `alive_at` or else at the last time known.
    pub fn finish(&mut self, alive_at: Option<u64>, timeline: &Timeline) {
        self.advance_watermark(u64::MAX, timeline, |_| ());
        let end_ns = self.last_ns.max(alive_at.unwrap_or(0));
        self.threads.abandon_all(end_ns, &mut self.output);
        self.opened.abandon_all(end_ns, &mut self.output);
    }
}

#[inline(always)]
fn name_thread(partial: &mut Partial, name: Option<&Text>) {
    if let Some(name) = name {
        partial.span.attributes.push((keys::THREAD_NAME.into(), Value::Text(name.clone())));
    }
}
