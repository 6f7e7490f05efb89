//! All that the page shows of requests: a row for each, what befell the run, and the spans and causes
//! of those that matter.
//!
//! ```text
//! spans ─> survey ─> index: a row for each request
//!   │        └─────> selection ─> explain ─> collect ─> held ─> trim
//!   └────> incidents                            └─> steps
//! ```
//!
//! Requests are found, judged and explained by the code of `kernspan explain`. A file is read again for
//! that. A running program's spans pass by only once, so the latest wait in a ring buffer.

mod buffer;
mod collect;
mod finished;
mod held;
mod incidents;
mod index;
mod log;
mod selection;
mod steps;
mod trim;

pub use finished::{Group, Overview};
pub use held::{DeviceUse, HeldRequest};
pub use incidents::{Incident, IncidentKind, Lifetime};
pub use index::{CauseCount, Density, Index, Latencies, RequestRow, Trouble};
pub use log::RequestLog;
pub use steps::{BatchMember, BatchStep};
pub use trim::LeftOutWork;
