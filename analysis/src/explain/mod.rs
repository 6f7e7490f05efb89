//! Why a request was slow: its critical path, set against that of the typical request.
//!
//! ```text
//! spans ─> node ─> tree ─> path ─> breakdown ─┬─> compare ─> present ─> explanation
//!                  the same for each peer ─> typical ─┘
//! ```
//!
//! That is for one request, and `requests` drives it. The ways in are `answer` for `kernspan explain`,
//! `many` for the report and the page, and `online` for the tail sampler. All but the last read the
//! spans several times, so that only the few requests that are compared need memory.

mod activity;
mod answer;
mod breakdown;
mod card;
mod causes;
mod compare;
mod evidence;
mod explanation;
mod gather;
mod in_the_way;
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
mod range;
mod requests;
mod search;
mod slow;
pub(crate) mod source;
mod stack;
mod steps;
mod text;
mod tree;
mod typical;
mod windows;

pub use activity::Kind;
pub use answer::{explain, find_trace};
pub(crate) use causes::recorded_kind;
pub use explanation::{Cause, Explanation, Track};
pub(crate) use many::{MAX_EXPLAINED, affordable, explain_next};
pub use online::OnlineExplainer;
pub use search::{Moment, Question};
pub use slow::{SlowCause, SlowRequests};
pub use source::{Reader, Visitor};
