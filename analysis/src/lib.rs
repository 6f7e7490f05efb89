//! What spans say about where the time went. Each analysis takes them one batch at a time, in any
//! order, in bounded memory, and does no I/O.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]
// Off Linux there are no spans, and the SDK needs only the report and its tables.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

#[cfg(target_os = "linux")]
pub mod baseline;
#[cfg(target_os = "linux")]
mod diff;
mod durations;
#[cfg(target_os = "linux")]
mod events;
#[cfg(target_os = "linux")]
mod explain;
#[cfg(target_os = "linux")]
mod profile;
mod report;
#[cfg(target_os = "linux")]
mod requests;
#[cfg(target_os = "linux")]
mod survey;
mod text;

pub use durations::Durations;
pub use report::{CallRow, DeviceRow, Gap, MarkerRow, OperationRow, Report, Times};
pub use text::{Column, Row, Style, Table, duration};
#[cfg(target_os = "linux")]
pub use {
    diff::{Calls, Change, Diff, Run, Verdict},
    events::{EventList, Events, TimedEvent},
    explain::{
        Behind, Cause, Explanation, Kind, Moment, OnlineExplainer, Question, Reader, Track,
        Visitor, explain,
    },
    profile::{Profiler, Window},
    requests::{Group, Member, RequestLog, ShownRequest},
};
