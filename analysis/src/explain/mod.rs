//! Why a request was slow: its critical path, set against that of the typical request.
//!
//! Spans are read several times, so that only the roots and the few requests that are compared
//! need memory.

pub mod breakdown;
mod coarse;
pub mod compare;
pub mod estimate;
mod explanation;
pub mod findings;
mod gather;
pub mod node;
mod others;
pub mod path;
mod peers;
mod present;
mod range;
mod recent;
mod requests;
pub mod source;
pub mod survey;
mod text;
mod tree;
pub mod typical;

pub use explanation::{Behind, Cause, Explanation, Kind, Track};
use node::{Node, hex};
pub use recent::{Explanations, RecentSpans};
use source::Spans;
pub use source::{Reader, Visitor};
use survey::Survey;

use crate::text::duration;

/// So many of the next slowest are named.
const RUNNERS_UP: usize = 3;

/// What to explain.
#[derive(Clone, Debug, Default)]
pub struct Question {
    /// A trace's id or the start of it, in lower case. The default is the slowest request.
    pub trace: Option<String>,
    /// Requests are the markers of this name, rather than the outermost ones.
    pub name: Option<String>,
    /// The integer field by which requests are alike, in place of `kernspan.size`.
    pub size_field: Option<String>,
    /// A range of time, in place of a request.
    pub range: Option<[Moment; 2]>,
    /// The process whose range it is. The default is the one that launches most.
    pub pid: Option<u32>,
}

/// A time, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Since the Unix epoch.
    Unix(u64),
    /// Since the start of the first span.
    Offset(u64),
}

/// Answers `question` from the spans that `read` gives, or says why it cannot.
pub fn explain(question: &Question, read: &mut Reader<'_>) -> Result<Explanation, String> {
    let mut source = Spans::new(read, question.size_field.as_deref());
    let survey = Survey::of(&mut source, question.name.as_deref())?;
    if survey.spans == 0 {
        return Err("the file has no spans".to_owned());
    }
    if let Some(moments) = question.range {
        let [from, to] = moments.map(|moment| match moment {
            Moment::Unix(ns) => ns,
            Moment::Offset(ns) => survey.extent.0.saturating_add(ns),
        });
        if to <= from {
            return Err("--to must be later than --from".to_owned());
        }
        return range::explain(&mut source, &survey, (from, to), question.pid);
    }
    let candidates = match &question.trace {
        Some(start) => Vec::from_iter(in_trace(&survey, start)?),
        None => peers::slowest(&survey),
    };
    let (request, runners_up) = candidates.split_first().ok_or_else(|| match &question.name {
        Some(name) => format!(
            "no marker is named {name:?}{}",
            if question.trace.is_some() { " in that trace" } else { "" }
        ),
        None => "there are no markers, and so no requests: explain a range of time with --from \
                 and --to"
            .to_owned(),
    })?;
    if let (Some(field), None) = (&question.size_field, request.size()) {
        return Err(format!("the request {:?} has no integer field {field:?}", request.name));
    }
    let mut explanation = requests::explain_all(&mut source, &survey, &[request], 0)?.remove(0);
    let is_slow = |it: &&&Node| {
        it.size().is_some()
            || it.duration() as f64 > (1.0 + peers::LEAST_EXTRA) * explanation.typical_ns as f64
    };
    let next: Vec<_> = runners_up.iter().take(RUNNERS_UP).filter(is_slow).collect();
    if explanation.unusual && !next.is_empty() {
        let next = next.iter();
        let next: Vec<_> =
            next.map(|it| format!("{} ({})", hex(it.trace), duration(it.duration()))).collect();
        explanation.notes.push(format!("The next slowest: {}.", next.join(", ")));
    }
    Ok(explanation)
}

/// The longest request of the one trace whose id begins with `start`.
fn in_trace<'a>(survey: &'a Survey, start: &str) -> Result<Option<&'a Node>, String> {
    let traces: Vec<_> = survey.owners.keys().filter(|it| hex(**it).starts_with(start)).collect();
    // Jaeger leaves out leading zeros.
    let whole = u128::from_str_radix(start, 16).ok().map(node::halves);
    let whole = whole.as_ref().filter(|trace| survey.owners.contains_key(*trace));
    let traces = whole.map_or(traces, |trace| vec![trace]);
    match traces[..] {
        [] => Err(format!("the file has no trace {start}")),
        [trace] => Ok(survey
            .requests
            .iter()
            .filter(|it| it.trace == *trace)
            .max_by_key(|it| it.duration())),
        _ => Err(format!("{} traces begin with {start}: give more of the id", traces.len())),
    }
}
