//! `explain` and `diff` on simulated programs, against figures worked out by hand.

mod agreement;
mod any_spans;
mod baseline;
mod diff;
mod evidence;
mod explain;
mod kept;
mod simulator;
