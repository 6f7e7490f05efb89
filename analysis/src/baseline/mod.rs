//! What is typical for a request, and whether it is slow. The tail sampler and every analysis use
//! this one baseline, and show it the same requests in the same order.
//!
//! A request is compared with recent ones of its *kind*. Kinds have three levels, each a part of the
//! one before: the same name; also the same structure; also the same fields. A request teaches all
//! three, and is judged by the narrowest that is *established*. A rare kind never is, so a request
//! that took a rare and slow path stands out among the usual ones.

mod fields;
pub(crate) mod fit;
mod history;
mod kinds;
mod tokens;

pub(crate) use history::{LEAST_EXTRA, Peer};
pub use kinds::{Baseline, Verdict};
pub(crate) use tokens::SlowWait;
