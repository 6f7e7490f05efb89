//! The traces fetched so far, and what could not be had. It fetches several at a time, each once.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use kernspan_formats::FileFormat;
use kernspan_formats::otlp::{MessageBuilder, Protobuf, losses};
use kernspan_model::intervals::Interval;
use kernspan_model::{TraceId, hex};

use super::backend::{Backend, Hit, Search};
use super::search::{self, Found, When};
use super::trace::Trace;

/// So many requests are in flight at a time.
pub const CONNECTIONS: usize = 8;
/// The limit on spans is looked at after so many traces.
const ROUND: usize = 4 * CONNECTIONS;
/// After so many failed queries the backend is left alone, since each may take a whole timeout.
const MAX_FAILURES: usize = 3;

pub struct Store<'a> {
    pub backend: &'a dyn Backend,
    /// No further trace is asked for once it holds so many spans.
    pub max_spans: u64,
    /// The time in which most of the further traces lie.
    pub likely: Option<Interval>,
    /// `None` for one that the backend lacks.
    traces: BTreeMap<TraceId, Option<Trace>>,
    spans: u64,
    bytes: u64,
    failures: Vec<String>,
    /// Each is a sentence on spans that are missing.
    losses: Vec<String>,
    remarks: Vec<String>,
    progress: Box<dyn FnMut(u64)>,
}

impl<'a> Store<'a> {
    /// `progress` hears how many bytes it holds.
    pub fn new(backend: &'a dyn Backend, progress: Box<dyn FnMut(u64)>) -> Self {
        let (likely, traces, failures, losses, remarks) = Default::default();
        let (max_spans, spans, bytes) = (u64::MAX, 0, 0);
        Self {
            backend,
            max_spans,
            likely,
            traces,
            spans,
            bytes,
            failures,
            losses,
            remarks,
            progress,
        }
    }

    pub fn is_full(&self) -> bool {
        self.spans >= self.max_spans
    }

    pub fn failure(&self) -> Option<&String> {
        self.failures.first()
    }

    pub fn get(&self, id: TraceId) -> Option<&Trace> {
        self.traces.get(&id)?.as_ref()
    }

    /// Whether the backend has said that it has no such trace.
    pub fn is_absent(&self, id: TraceId) -> bool {
        self.traces.get(&id).is_some_and(Option::is_none)
    }

    /// Its own id, and those of its other parts as far as they are known.
    pub fn part_ids(&self, id: TraceId) -> BTreeSet<TraceId> {
        let (mut all, mut new) = (BTreeSet::from([id]), vec![id]);
        while let Some(id) = new.pop() {
            let parts = self.get(id).into_iter().flat_map(|trace| &trace.parts);
            new.extend(parts.filter(|part| all.insert(**part)));
        }
        all
    }

    /// A trace with its other parts.
    pub fn parts(&self, id: TraceId) -> Vec<&Trace> {
        self.part_ids(id).into_iter().filter_map(|id| self.get(id)).collect()
    }

    /// Those that it holds.
    pub fn ids(&self) -> BTreeSet<TraceId> {
        self.traces.values().flatten().map(|trace| trace.id).collect()
    }

    /// Drops traces, so that they can be fetched again.
    pub fn forget(&mut self, ids: impl IntoIterator<Item = TraceId>) {
        for id in ids {
            self.spans -= self.traces.remove(&id).flatten().map_or(0, |trace| trace.spans);
        }
    }

    /// A search that fails is noted, and finds nothing.
    pub fn find(&mut self, search: &Search, when: When, count: usize) -> Found {
        if self.failures.len() >= MAX_FAILURES || self.is_full() {
            return Found::default();
        }
        let found = search::find(self.backend, search, when, count);
        found.map_err(|why| self.failures.push(why)).unwrap_or_default()
    }

    /// Fetches these traces with their parts, in this order, until it is full.
    pub fn load(&mut self, hits: impl IntoIterator<Item = impl Into<Hit>>) {
        let (mut hits, mut parts) = (hits.into_iter().map(Into::into), Vec::<TraceId>::new());
        while !self.is_full() && self.failures.len() < MAX_FAILURES {
            let mut seen = BTreeSet::new();
            let all = std::iter::from_fn(|| parts.pop().map(Hit::from)).chain(&mut hits);
            let new = all.filter(|hit| !self.traces.contains_key(&hit.id) && seen.insert(hit.id));
            let (whole, bare): (Vec<_>, Vec<_>) =
                new.take(ROUND).partition(|hit| hit.trace.is_some());
            if whole.is_empty() && bare.is_empty() {
                return;
            }
            let fetched = self.fetch(&Vec::from_iter(bare.iter().map(|hit| hit.id)));
            for (id, outcome) in whole.into_iter().map(|it| (it.id, Ok(it.trace))).chain(fetched) {
                let Ok(trace) = outcome.map_err(|why| self.failures.push(why)) else { continue };
                if let Some(trace) = &trace {
                    parts.extend(&trace.parts);
                    self.spans += trace.spans;
                    self.bytes += trace.messages.iter().map(|it| it.len() as u64).sum::<u64>();
                }
                self.traces.insert(id, trace);
            }
            (self.progress)(self.bytes);
        }
    }

    fn fetch(&self, ids: &[TraceId]) -> Vec<(TraceId, Result<Option<Trace>, String>)> {
        let (backend, likely, next) = (self.backend, self.likely, AtomicUsize::new(0));
        let failures = AtomicUsize::new(self.failures.len());
        let work = || {
            let ids = std::iter::from_fn(|| ids.get(next.fetch_add(1, Relaxed)));
            let ids = ids.take_while(|_| failures.load(Relaxed) < MAX_FAILURES);
            let fetch =
                |id| backend.trace(id, likely).inspect_err(|_| _ = failures.fetch_add(1, Relaxed));
            Vec::from_iter(ids.map(|id| (*id, fetch(*id))))
        };
        thread::scope(|scope| {
            // Where no thread can be had, this one does all the work.
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers = Vec::from_iter((1..CONNECTIONS.min(ids.len())).filter_map(spawn));
            let mut all = work();
            for helper in helpers {
                all.extend(helper.join().unwrap_or_else(|it| std::panic::resume_unwind(it)));
            }
            all.sort_by_key(|(id, _)| *id);
            all
        })
    }

    /// Notes that spans are missing which may bear on the answer.
    pub fn note_loss(&mut self, what: String) {
        self.losses.extend((!self.losses.contains(&what)).then_some(what));
    }

    pub fn remark(&mut self, sentence: String) {
        self.remarks.push(sentence);
    }

    /// How many traces and spans it holds.
    pub fn size(&self) -> (usize, u64) {
        (self.traces.values().flatten().count(), self.spans)
    }

    fn all_losses(&self) -> Vec<String> {
        let name = self.backend.api().kind.name;
        let cut = self.traces.values().flatten().filter_map(|it| Some((it.id, it.cut.as_ref()?)));
        let cut = Vec::from_iter(cut);
        let cut = cut.first().map(|(id, why)| match cut.len() - 1 {
            0 => format!("{name} cut trace {} short{why}", hex(*id)),
            more => format!("{name} cut trace {} and {more} more short{why}", hex(*id)),
        });
        let failed = self.failure().map(|why| match self.failures.len() {
            ..MAX_FAILURES => format!("a query of {name} failed: {why}"),
            _ => format!("several queries of {name} failed, and no more were made: {why}"),
        });
        cut.into_iter().chain(failed).chain(self.losses.iter().cloned()).collect()
    }

    /// Writes an OTLP file. The traces are in the order of their ends, as in a recording.
    pub fn write(&self, file: &File) -> io::Result<()> {
        let format = FileFormat::of(Path::new("fetched.otlp")).map_err(io::Error::other)?;
        let mut traces = Vec::from_iter(self.traces.values().flatten());
        traces.sort_by_key(|trace| trace.time.1);
        let places = Some(self.all_losses().len() as u64).filter(|it| *it > 0);
        let note = places.map(|it| MessageBuilder::<Protobuf>::note(&losses::damage_note(it)));
        let mut out = BufWriter::new(file);
        for message in traces.iter().flat_map(|trace| &trace.messages).chain(&note) {
            format.append(&mut out, message)?;
        }
        out.flush()
    }

    /// Sentences for the user, and the first failure.
    pub fn finish(self) -> (Vec<String>, Option<String>) {
        let losses = self.all_losses().into_iter().map(|it| format!("Incomplete: {it}."));
        (losses.chain(self.remarks).collect(), self.failures.into_iter().next())
    }
}
