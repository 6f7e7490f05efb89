//! The first pass of an analysis: finds every request, judges it, and ranks those of each name.

mod cards;
mod judging;
mod ranking;
mod slow_kernels;

pub(crate) use cards::{CardState, Cards, Untraced};
pub(crate) use judging::{Judged, Survey};
pub(crate) use ranking::{Best, Chosen, Ranking};
pub(crate) use slow_kernels::{FoundKernel, SlowKernels};
