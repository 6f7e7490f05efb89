//! The join: device work becomes a child of the span that was current where and when it was launched.

use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::{DeviceApi, DeviceOp, DeviceWork, Name, Seed, SpanContext};
use rustc_hash::FxHashMap;

use super::history::Owner;
use super::kernel_name::short_name;
use super::partial::{Output, Partial};
use super::thread::Threads;
use crate::counts::Blemish;
use crate::names::{Names, intern};
use crate::timeline::Timeline;
use crate::{Cause, Counts, Span, Text, Value};

const SCOPE: &str = "kernspan.gpu";
const SECOND_NS: u64 = 1_000_000_000;
/// A device clock that is further off than this is taken to be broken.
const MAX_CLOCK_ERROR_NS: u64 = SECOND_NS;
/// Serials from here on never name a record.
const FIRST_DEVICE_SERIAL: u64 = 1 << 63;

struct Held {
    work: DeviceWork,
    name: Text,
    symbol: Option<Text>,
}

/// The root of one second's work that has no marker.
struct UnmarkedRoot {
    partial: Partial,
    end_ns: u64,
    last_used_ns: u64,
}

pub(super) struct DeviceJoin {
    seed: Seed,
    held: Vec<Held>,
    short_names: FxHashMap<u32, Text>,
    unmarked: FxHashMap<u64, UnmarkedRoot>,
    last_serial: u64,
}

impl DeviceJoin {
    pub fn new(seed: Seed) -> Self {
        Self {
            seed,
            held: Vec::new(),
            short_names: FxHashMap::default(),
            unmarked: FxHashMap::default(),
            last_serial: FIRST_DEVICE_SERIAL,
        }
    }

    /// Keeps `work` until its thread has been read up to the launch.
    pub fn hold(&mut self, work: DeviceWork, name: Name<'_>, names: &Names, counts: &mut Counts) {
        if !has_possible_times(&work, monotonic_ns()) {
            counts[Cause::InvalidTime] += 1;
            return;
        }
        let full = names.text(name);
        let name = match work.op {
            DeviceOp::Kernel if names.by_id(name.id).is_some() => self
                .short_names
                .entry(name.id)
                .or_insert_with(|| intern(&short_name(&full)))
                .clone(),
            DeviceOp::Kernel => short_name(&full).into(),
            _ => full.clone(),
        };
        let symbol = (name != full).then_some(full);
        self.held.push(Held { work, name, symbol });
    }

    pub fn settle(
        &mut self,
        complete_ns: u64,
        threads: &Threads,
        timeline: &Timeline,
        output: &mut Output,
    ) {
        let mut held = std::mem::take(&mut self.held);
        let overfull = held.len() > super::MAX_WAITING;
        for Held { work, name, symbol } in
            held.extract_if(.., |held| held.work.launch_ns < complete_ns || overfull)
        {
            let mut span = output.blank();
            describe(&mut span, &work, name, symbol);
            let owner = match work.launch_ns < complete_ns
                && work.launch_thread != DeviceWork::UNKNOWN_THREAD
            {
                true => threads.owner(work.launch_thread, work.launch_ns),
                false => Owner::Unknown,
            };
            if owner == Owner::Unknown {
                output.counts[Blemish::Orphan] += 1;
                span.attributes.push(("kernspan.incomplete".into(), Value::Bool(true)));
            }
            let parent = match owner {
                Owner::Span(context) => context,
                _ => self.unmarked_root(&work, complete_ns, timeline),
            };
            span.context = self.new_context(Some(&parent));
            span.parent = parent.span;
            // By the offset at the launch, which is the parent's.
            span.start = timeline
                .wall(work.launch_ns)
                .wrapping_add(work.start_ns.wrapping_sub(work.launch_ns));
            span.end = span.start.saturating_add(work.end_ns - work.start_ns);
            output.push(span);
        }
        self.held = held;

        let is_stale = |root: &UnmarkedRoot| {
            complete_ns == u64::MAX || complete_ns.saturating_sub(root.last_used_ns) > SECOND_NS
        };
        for (_, root) in self.unmarked.extract_if(|_, root| is_stale(root)) {
            output.end(root.partial, root.end_ns);
        }
    }

    fn new_context(&mut self, parent: Option<&SpanContext>) -> SpanContext {
        self.last_serial += 1;
        self.seed.context(self.last_serial, parent)
    }

    fn unmarked_root(
        &mut self,
        work: &DeviceWork,
        now_ns: u64,
        timeline: &Timeline,
    ) -> SpanContext {
        let context = self.new_context(None);
        let root = self.unmarked.entry(work.launch_ns / SECOND_NS).or_insert_with(|| {
            let span = Span {
                context,
                scope: SCOPE.into(),
                name: "unmarked device work".into(),
                ..Span::default()
            };
            UnmarkedRoot {
                partial: Partial { span: span.into(), start_ns: u64::MAX },
                end_ns: 0,
                last_used_ns: 0,
            }
        });
        root.partial.start_ns = root.partial.start_ns.min(work.launch_ns).min(work.start_ns);
        root.partial.span.start = timeline.wall(root.partial.start_ns);
        root.end_ns = root.end_ns.max(work.end_ns);
        root.last_used_ns = now_ns;
        root.partial.span.context
    }
}

/// Work starts after its launch and has ended by now, give or take the error of the device's clock.
fn has_possible_times(work: &DeviceWork, now_ns: u64) -> bool {
    work.launch_ns != 0
        && work.start_ns != 0
        && work.start_ns <= work.end_ns
        && work.launch_ns <= work.start_ns.saturating_add(MAX_CLOCK_ERROR_NS)
        && work.end_ns <= now_ns + MAX_CLOCK_ERROR_NS
}

fn describe(span: &mut Span, work: &DeviceWork, name: Text, symbol: Option<Text>) {
    let op = match work.op {
        DeviceOp::Kernel => "kernel",
        DeviceOp::Copy => "copy",
        DeviceOp::Fill => "fill",
    };
    let api = match work.api {
        DeviceApi::LevelZero => "level_zero",
    };
    (span.scope, span.name, span.thread) = (SCOPE.into(), name, 0);
    let mut add = |key: &'static str, value| span.attributes.push((key.into(), value));
    add("gpu.op", Value::Text(op.into()));
    add("gpu.api", Value::Text(api.into()));
    add("gpu.device.index", Value::Int(work.device.into()));
    add("gpu.context.id", Value::Int(work.context.into()));
    add("gpu.stream.id", Value::Int(work.stream.into()));
    add("gpu.correlation_id", Value::Int(work.correlation.into()));
    add("gpu.queue_delay_ns", work.start_ns.saturating_sub(work.launch_ns).into());
    if work.op != DeviceOp::Kernel {
        add("gpu.bytes", work.bytes.into());
    }
    if let Some(symbol) = symbol {
        add("gpu.kernel.symbol", Value::Text(symbol));
    }
}
