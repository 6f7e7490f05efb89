//! For the page: counts every request, and keeps the spans and the explanations of those that matter.
//!
//! Spans pass by only once, so the latest wait in a ring buffer. Requests are found, judged, ranked and
//! explained exactly as `kernspan explain` does it, but each before its spans are evicted.

mod buffer;
mod choice;
mod log;

pub use choice::{Group, Member, ShownRequest};
pub use log::RequestLog;
