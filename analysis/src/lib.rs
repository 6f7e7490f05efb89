//! What spans say about where the time went. Each analysis takes them one batch at a time, in any
//! order, in bounded memory, and does no I/O.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]

mod diff;
mod durations;
mod events;
#[allow(missing_docs)]
pub mod explain;
mod profile;
mod report;
mod requests;
mod text;

pub use diff::{Calls, Change, Diff, Run, Verdict};
pub use durations::Durations;
pub use events::{EventList, Events, TimedEvent};
pub use explain::{
    Behind, Cause, Explanation, Explanations, Kind, Moment, Question, Reader, RecentSpans, Track,
    Visitor, explain,
};
pub use profile::{Profiler, Window};
pub use report::{CallRow, DeviceRow, Gap, MarkerRow, OperationRow, Report, Times};
pub use requests::{Choice, Group, Member, Request, Requests};
pub use text::{Column, Row, Style, Table, duration};
