//! What is asked of a backend. Another kind of backend is one more implementation of [`Backend`].

use std::time::Duration;

use kernspan_model::intervals::Interval;
use kernspan_model::{TraceId, Value};

use super::api::Api;
use super::trace::Trace;

/// The traces that have a span with all of this.
#[derive(Clone)]
pub struct Search {
    pub service: String,
    /// With none, a backend that can do so searches all services.
    pub name: Option<String>,
    /// `host.name`, or empty for any.
    pub host: String,
    /// Text and integers.
    pub attributes: Vec<(&'static str, Value)>,
}

/// A trace that a search found.
pub struct Hit {
    pub id: TraceId,
    pub time: Interval,
    /// Its spans, if they came with it.
    pub trace: Option<Trace>,
}

impl From<TraceId> for Hit {
    fn from(id: TraceId) -> Self {
        Self { id, time: (0, 0), trace: None }
    }
}

/// One answer to a search. No backend has a cursor, so the next page is a search of an earlier time.
#[derive(Default)]
pub struct Page {
    /// In any order. Some may lie outside the time that was asked for.
    pub hits: Vec<Hit>,
    /// Where the time of the next page ends, if there may be more.
    pub next_end: Option<u64>,
    /// Whether some matches are neither on this page nor on the next.
    pub has_gap: bool,
}

pub trait Backend: Sync {
    fn api(&self) -> &Api;

    /// `None` if it has no such trace. That probably lies within `likely`.
    fn trace(&self, id: TraceId, likely: Option<Interval>) -> Result<Option<Trace>, String>;

    /// The latest matches in `time`, of which the caller still wants `count`.
    fn page(&self, search: &Search, time: Interval, count: usize) -> Result<Page, String>;

    /// For how long its search hides a new trace, as a rule.
    fn search_delay(&self) -> Duration;

    /// Why its search may find nothing, although it has the traces.
    fn blind_spot(&self) -> &'static str;
}
