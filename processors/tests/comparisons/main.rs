//! `explain` and `diff` on simulated programs, against known figures.

mod agreement;
mod any_spans;
mod baseline;
mod diff;
mod evidence;
mod explain;
mod generations;
mod kept;
mod simulator;
mod slow_causes;
mod stalls;
