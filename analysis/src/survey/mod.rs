//! The first pass of an analysis: finds every request, judges it, and ranks those of each name.

mod judging;
mod ranking;

pub(crate) use judging::{Judged, Survey};
pub(crate) use ranking::{Chosen, Ranking, Tally};
