//! Every span in time order, for `report --trace`.

use std::fmt::{self, Write};
use std::sync::Arc;

use kernspan_model::{CallKind, Processes, Resource, Role, Span, Text, keys};
use kernspan_probe::printable;
use serde::{Serialize, Serializer};

use crate::duration;
use crate::text::count;

/// Of more, the earliest are listed.
const MAX_EVENTS: usize = 1_000_000;

/// A marker, an API call or a device operation.
#[derive(Debug, Serialize)]
pub struct TimedEvent {
    /// From the first event's start.
    start_ns: u64,
    duration_ns: u64,
    /// `marker`, the kind of a call, or the `gpu.op`.
    kind: Text,
    name: Text,
    #[serde(serialize_with = "hex")]
    span_id: u64,
    correlation_id: Option<u64>,
    pid: Option<u32>,
    thread: Option<u32>,
    device: Option<u32>,
    stream: Option<u32>,
}

fn hex<S: Serializer>(id: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{id:016x}"))
}

/// Gathers events.
#[derive(Default)]
pub struct Events {
    shows_polls: bool,
    processes: Processes,
    list: EventList,
}

/// Events in time order. It prints as a line for each.
#[derive(Debug, Default, Serialize)]
pub struct EventList {
    events: Vec<TimedEvent>,
    events_left_out: u64,
}

impl Events {
    /// Polls are left out unless `shows_polls`.
    pub fn new(shows_polls: bool) -> Self {
        Self { shows_polls, ..Self::default() }
    }

    /// Takes spans of one process.
    pub fn add<'a>(&mut self, resource: &Arc<Resource>, spans: impl IntoIterator<Item = &'a Span>) {
        let pid = self.processes.of(resource).pid;
        for span in spans.into_iter().filter(|span| span.has_possible_times()) {
            let (kind, work) = match Role::of(span) {
                Role::Call(CallKind::Poll) if !self.shows_polls => continue,
                Role::Counter | Role::Unmarked | Role::Window => continue,
                Role::Marker => ("marker".into(), None),
                Role::Stall => ("stall".into(), None),
                Role::Call(kind) => (kind.name().into(), None),
                Role::Work(work) => (work.op.clone(), Some(work)),
            };
            self.list.events.push(TimedEvent {
                start_ns: span.start,
                duration_ns: span.duration(),
                kind,
                name: span.name.clone(),
                span_id: span.context.span,
                correlation_id: span.count(keys::GPU_CORRELATION_ID),
                pid,
                thread: Some(span.thread).filter(|thread| *thread != 0),
                device: work.and_then(|work| work.device_index.try_into().ok()),
                stream: work.and_then(|work| work.stream?.try_into().ok()),
            });
            if self.list.events.len() >= 2 * MAX_EVENTS {
                self.list.keep_earliest();
            }
        }
    }

    /// Sorts them.
    pub fn finish(mut self) -> EventList {
        self.list.keep_earliest();
        let first = self.list.events.first().map_or(0, |event| event.start_ns);
        self.list.events.iter_mut().for_each(|event| event.start_ns -= first);
        self.list
    }
}

impl EventList {
    fn keep_earliest(&mut self) {
        self.events.sort_unstable_by_key(|it| (it.start_ns, !it.duration_ns, it.span_id));
        self.events_left_out += self.events.len().saturating_sub(MAX_EVENTS) as u64;
        self.events.truncate(MAX_EVENTS);
    }
}

impl fmt::Display for EventList {
    /// The columns are fixed, since a table of a million rows could not be laid out as it is printed.
    /// The name comes last, and is cut at the width if one is given.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_several = self.events.windows(2).any(|pair| pair[0].pid != pair[1].pid);
        let (width, place_width) =
            (f.width().unwrap_or(usize::MAX), if has_several { 23 } else { 15 });
        let mut line = |[start, time, id, place, kind, name]: [&str; 6]| {
            let line =
                format!("{start:>12} {time:>8} {id:>8}  {place:<place_width$} {kind:<6} {name}");
            writeln!(f, "{}", crate::text::cut(&printable(&line), width))
        };
        line(["Start, ms", "Time", "ID", "Where", "Kind", "Name"])?;
        for event in &self.events {
            let mut place = String::new();
            let parts = [
                ("", event.pid.filter(|_| has_several)),
                ("thread ", event.thread),
                ("gpu ", event.device),
                ("stream ", event.stream),
            ];
            for (label, number) in parts {
                number.map_or(Ok(()), |number| write!(place, "{label}{number} "))?;
            }
            line([
                &format!("{}.{:06}", event.start_ns / 1_000_000, event.start_ns % 1_000_000),
                &duration(event.duration_ns),
                &event.correlation_id.map(|id| id.to_string()).unwrap_or_default(),
                place.trim_end(),
                &event.kind,
                &event.name,
            ])?;
        }
        match self.events_left_out {
            0 => Ok(()),
            more => writeln!(f, "and {} later events", count(more)),
        }
    }
}
