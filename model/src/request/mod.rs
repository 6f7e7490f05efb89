//! What a request is, for the tail sampler and for every analysis.
//!
//! A request is an outermost marker, its *root*, with all the spans beneath it. Its parent, if it has
//! one, belongs to another SDK or process. It lasts until the root ends, or until its last device
//! work does.

mod details;
mod finder;
mod generation;
mod summary;

pub use details::{Details, Failure};
pub use finder::RequestFinder;
pub use generation::Generation;
pub use summary::{Class, Descendant, MAX_SIZES, Request, SizeFields, Sizes};
