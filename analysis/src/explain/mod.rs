//! Why a request was slow: its critical path, set against that of the typical request.
//!
//! ```text
//! spans ─> node ─> tree ─> path ─> breakdown ─┬─> compare ─> present ─> explanation
//!                  the same for each peer ─> typical ─┘
//! ```
//!
//! Spans are read up to three times, so that only the few requests that are compared need memory.

mod activity;
mod breakdown;
mod card;
mod causes;
mod compare;
mod evidence;
mod explanation;
mod gather;
mod late_ranks;
mod many;
mod mates;
mod neighbours;
pub(crate) mod node;
mod online;
mod others;
mod outline;
mod path;
mod present;
mod question;
mod range;
mod requests;
mod slow;
pub(crate) mod source;
mod stack;
mod text;
mod tree;
mod typical;
mod windows;

pub use activity::Kind;
pub(crate) use causes::recorded_kind;
pub use explanation::{Cause, Explanation, Track};
pub(crate) use gather::Windows;
pub(crate) use many::{MAX_EXPLAINED, explain_next};
pub use online::OnlineExplainer;
pub use question::{Moment, Question, explain};
pub use slow::{SlowCause, SlowRequests};
pub use source::{Reader, Visitor};
