//! What spans say about where the time went. Each analysis takes them one batch at a time, in any
//! order, in bounded memory, and does no I/O.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]

pub mod baseline;
mod diff;
mod durations;
mod events;
mod explain;
mod overview;
mod profile;
mod report;
mod survey;
mod text;

pub use diff::{Calls, Change, Diff, Run, Verdict};
pub use durations::Durations;
pub use events::{EventList, Events, TimedEvent};
pub use explain::{
    Cause, Explanation, Kind, Moment, OnlineExplainer, Question, Reader, SlowCause, SlowRequests,
    Track, Visitor, explain, find_trace,
};
pub use overview::{
    BatchMember, BatchStep, CauseCount, Density, DeviceUse, Group, HeldRequest, Incident,
    IncidentKind, Index, Latencies, LeftOutWork, Lifetime, Overview, RequestLog, RequestRow,
    Trouble,
};
pub use profile::{Profiler, Window};
pub use report::{
    CallRow, ClassRow, DeviceRow, Gap, IdleTime, MarkerRow, OperationRow, RankRow, Report,
    StallRow, Times,
};
pub use text::{Cell, Column, Row, Style, Table, duration};
