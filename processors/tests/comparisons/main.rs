//! `explain` and `diff` on simulated programs, against known figures.

mod agreement;
mod any_spans;
mod baseline;
mod dependencies;
mod diff;
mod evidence;
mod explain;
mod generations;
mod idle;
mod kept;
mod names;
mod simulator;
mod slow_causes;
mod stalls;
