//! One traced process: its shared memory, its resource and its flush requests.

use std::sync::Arc;

use kernspan_host::cards::CardSample;
use kernspan_host::{Observation, Order};
use kernspan_model::{Anomaly, Cause, Counts, Resource, Text, Value, keys};
use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::control::Control;
use kernspan_probe::reader::{Progress, Reader, Run, Snapshots};
use kernspan_probe::window::{Offer, WindowSwitch, Wish};
use kernspan_probe::{Loss, SpanContext, os, printable, warn};

use crate::assemble::{Assembler, Output};
use crate::resource::{Defaults, Sources, ancestors};
use crate::sink_set::SinkSet;
use crate::timeline::Timeline;
use crate::windows::{Watch, Windows};

#[derive(Clone, Copy)]
enum Flush {
    Requested(u32),
    Delivering(u32),
}

pub(crate) struct Process {
    reader: Reader,
    key: u64,
    snapshots: Option<Snapshots>,
    assembler: Assembler,
    defaults: Defaults,
    /// The resource, and the ids of the process's own attributes that went into it.
    resource: Option<([u32; 4], Arc<Resource>)>,
    flush: Option<Flush>,
    replaced: bool,
    watch: Watch,
}

impl Process {
    /// A worker belongs to the service of the nearest of its ancestors among `others`.
    pub fn new(
        reader: Reader,
        defaults: &Defaults,
        others: &mut [Self],
        records_stalls: bool,
    ) -> Self {
        let index_of = |pid| others.iter().rposition(|other| other.reader.pid() == pid);
        let ancestor = ancestors(&reader).find_map(index_of);
        let defaults = match ancestor {
            Some(index) => others[index].defaults_for_descendants(),
            None => defaults.clone(),
        };
        let mut assembler = Assembler::new(&reader, records_stalls);
        // A fork has its parent's. In another program, the monitor finds none at that address.
        assembler.stalls.interpreter =
            ancestor.and_then(|it| others[it].assembler.stalls.interpreter);
        Self {
            snapshots: reader.snapshots().filter(|_| records_stalls),
            reader,
            key: os::random_u64(),
            assembler,
            defaults,
            resource: None,
            flush: None,
            replaced: false,
            watch: Watch::default(),
        }
    }

    fn defaults_for_descendants(&mut self) -> Defaults {
        let ids = self.reader.resource();
        self.reader.new_names(|text| self.assembler.names.push(text));
        self.defaults.handed_down(self.sources(ids))
    }

    pub fn retire_if_pid(&mut self, pid: u32) {
        self.replaced |= self.reader.pid() == pid;
    }

    pub fn pid(&self) -> u32 {
        self.reader.pid()
    }

    /// The name and the UUID of each device that has done its work.
    pub fn cards(&self) -> impl Iterator<Item = [&Text; 2]> {
        self.assembler.cards()
    }

    pub fn add_card_sample(&mut self, card: [Text; 2], sample: &CardSample, timeline: &Timeline) {
        self.assembler.add_card_sample(card, sample, timeline);
    }

    pub fn control(&self) -> &Control {
        self.reader.control()
    }

    pub fn uses_tsc(&self) -> bool {
        self.reader.uses_tsc()
    }

    pub fn pool_bytes(&self) -> usize {
        self.reader.pool_bytes()
    }

    pub fn has_devices(&self) -> bool {
        self.reader.devices_active()
    }

    pub fn open_spans(&self) -> impl Iterator<Item = &SpanContext> {
        self.assembler.open_spans()
    }

    pub fn is_gone(&self) -> bool {
        self.replaced || !self.reader.is_alive()
    }

    /// Reads all that was committed before `began_ns`, and gives how many runs that took.
    pub fn drain(
        &mut self,
        began_ns: u64,
        run: &mut Run,
        timeline: &Timeline,
        sinks: &SinkSet,
    ) -> usize {
        self.reader.begin_pass();
        let mut runs = 0;
        loop {
            let progress = self.reader.advance(run);
            self.reader.new_names(|text| self.assembler.names.push(text));
            match progress {
                Progress::Run => {
                    runs += 1;
                    let resource = self.resource();
                    let export = |output: &mut Output| output.export(&resource, sinks);
                    self.assembler.read(run, self.reader.devices_active(), timeline, export);
                }
                Progress::Watermark(u64::MAX) => {}
                Progress::Watermark(ticks) => {
                    let watermark_ns = timeline.scale(self.reader.uses_tsc()).ns(ticks);
                    self.settle(watermark_ns.min(began_ns), timeline, sinks);
                }
                Progress::Done => {
                    if matches!(self.flush, Some(Flush::Requested(_))) {
                        self.assembler.flush_counters();
                    }
                    self.settle(began_ns, timeline, sinks);
                    self.assembler.opentelemetry.run(self.reader.pid());
                    return runs;
                }
            }
        }
    }

    /// Advances the watermark: all records from before `watermark_ns` have arrived.
    fn settle(&mut self, watermark_ns: u64, timeline: &Timeline, sinks: &SinkSet) {
        let resource = self.resource();
        self.assembler.find_stalls((watermark_ns, false), timeline, self.reader.control());
        self.assembler
            .advance_watermark(watermark_ns, timeline, |output| output.export(&resource, sinks));
        self.export(sinks);
    }

    /// Tells it from all other processes, also from one with the same id.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// What the monitor is to sample now.
    pub fn order(&mut self, now_ns: u64) -> Order {
        let (threads, interpreter) = (
            if self.control().was_paused_during(now_ns, now_ns) {
                Vec::new()
            } else {
                self.assembler.watches(now_ns)
            },
            self.assembler.stalls.interpreter,
        );
        Order {
            key: self.key,
            pid: self.reader.pid(),
            interpreter,
            snapshots: self.snapshots.clone(),
            threads,
        }
    }

    pub fn observe(&mut self, observation: Observation) {
        self.assembler.observe(observation);
    }

    /// Gives `windows` its latest steps, and exports a window of its that is over.
    pub fn follow_windows(
        &mut self,
        now_ns: u64,
        windows: &mut Windows,
        timeline: &Timeline,
        sinks: &SinkSet,
    ) {
        let (switch, news) =
            (&self.reader.control().window, &mut self.assembler.output.window_news);
        if let Some(window) = windows.follow(now_ns, switch, &mut self.watch, news) {
            if let Some(slow) = &window.slow_kernel {
                warn(format_args!(
                    "steps of process {} have become slow on the GPU: {slow}",
                    self.reader.pid()
                ));
            }
            self.assembler.finish_window(window, timeline);
            self.export(sinks);
        }
    }

    pub fn window_state(&mut self) -> (&WindowSwitch, &mut Watch) {
        (&self.reader.control().window, &mut self.watch)
    }

    /// Why it has opened no window, if it was last asked for one.
    pub fn refusal(&self) -> Option<String> {
        let switch = &self.control().window;
        let reason = match switch.answer() {
            _ if switch.offer() == Offer::Nothing || switch.wish().1 == Wish::Closed => {
                return None;
            }
            Some(answer) => self.assembler.names.by_id(answer.err()?).map_or("", |it| it),
            None => "its threads have kept the driver too busy to attach CUPTI so far",
        };
        Some(format!("process {} records no kernels: {}", self.reader.pid(), printable(reason)))
    }

    /// Whether some of its spans come much later than their parents.
    pub fn has_late_spans(&self) -> bool {
        self.has_devices() || self.assembler.stalls.is_late(monotonic_ns())
    }

    /// Exports the stalls that have ended, with what is known of them by now.
    pub fn flush_stalls(&mut self, timeline: &Timeline, sinks: &SinkSet) {
        self.assembler.find_stalls((monotonic_ns(), true), timeline, self.reader.control());
        self.export(sinks);
    }

    /// Reads the rest, and ends what is still open.
    pub fn finish(mut self, run: &mut Run, timeline: &Timeline, sinks: &SinkSet) -> Counts {
        let alive_at = (!self.is_gone()).then(monotonic_ns);
        self.drain(monotonic_ns(), run, timeline, sinks);
        self.flush_stalls(timeline, sinks);
        self.assembler.finish(alive_at, timeline);
        self.export(sinks);
        let resource = self.resource();
        let language = resource.attribute(keys::SDK_LANGUAGE).and_then(Value::as_text);
        sinks.flow().has_python |= language.is_some_and(|it| it == "python");
        self.counts()
    }

    fn export(&mut self, sinks: &SinkSet) {
        if !self.assembler.output.is_empty() {
            let resource = self.resource();
            self.assembler.output.export(&resource, sinks);
        }
    }

    fn resource(&mut self) -> Arc<Resource> {
        let ids = self.reader.resource();
        if let Some((_, resource)) = self.resource.as_ref().filter(|(known, _)| *known == ids) {
            return Arc::clone(resource);
        }
        self.reader.new_names(|text| self.assembler.names.push(text));
        let resource = self.defaults.resource(&self.reader, self.sources(ids));
        Arc::clone(&self.resource.insert((ids, Arc::new(resource))).1)
    }

    fn sources(&self, ids: [u32; 4]) -> Sources<'_> {
        ids.map(|id| self.assembler.names.by_id(id).map_or("", |text| text))
    }

    /// Call it before a pass, so that the pass covers all that came before the request.
    pub fn note_flush_request(&mut self) {
        if self.flush.is_none() {
            self.flush = self.reader.flush_request().map(Flush::Requested);
        }
    }

    pub fn awaits_flush(&self) -> bool {
        self.flush.is_some()
    }

    /// Whether the sinks are to be flushed before the next [`serve_flush`](Self::serve_flush).
    pub fn needs_flush(&self) -> bool {
        matches!(self.flush, Some(Flush::Requested(_)))
    }

    pub fn serve_flush(&mut self, sinks: &SinkSet) {
        match self.flush {
            Some(Flush::Requested(request)) => self.flush = Some(Flush::Delivering(request)),
            Some(Flush::Delivering(request)) if sinks.is_idle() => {
                // Sinks do not know whose spans they lost, so each process is told the largest loss.
                let counts = sinks.settle(self.counts());
                self.reader.answer_flush(request, &counts.into());
                self.flush = None;
            }
            _ => {}
        }
    }

    /// `exported` counts what was handed to the sinks.
    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        counts[Cause::PoolFull] = self.reader.losses(Loss::PoolFull);
        counts[Cause::TooDeep] = self.reader.losses(Loss::TooDeep);
        counts[Cause::Vendor] = self.reader.losses(Loss::Vendor);
        counts[Cause::Interrupted] = self.reader.losses(Loss::Interrupted);
        counts[Anomaly::Handoff] = self.reader.losses(Loss::Handoff);
        counts[Anomaly::Cut] = self.reader.losses(Loss::Cut);
        counts[Anomaly::Unnamed] = self.reader.losses(Loss::Unnamed);
        counts[Anomaly::Garbled] = self.reader.broken_chains();
        counts[Anomaly::Detail] = self.reader.losses(Loss::Detail);
        counts[Anomaly::Unmatched] = self.reader.losses(Loss::Unmatched);
        counts += self.assembler.output.counts;
        counts
    }
}
