//! `explain` and `diff` on simulated programs, against figures worked out by hand.

mod any_spans;
mod diff;
mod explain;
mod kept;
mod simulator;
