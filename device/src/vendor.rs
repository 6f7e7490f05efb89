//! What a GPU vendor's module must provide.

use std::time::Instant;

use crate::tool_variable::ToolVariable;

/// A line of `kernspan doctor`: its subject, and a check that gives what it found, or else the cause
/// and its cure. A check may initialise the driver, which nothing else in this crate may.
pub type Check = (&'static str, fn() -> Result<String, String>);

/// The collector of one GPU API. It passes what it sees to the probe's `writer::device_work` and
/// `writer::device_call`.
pub(crate) trait Vendor {
    /// The variables through which the vendor's runtime loads a tool.
    const TOOL_VARIABLES: &[ToolVariable];
    /// What `kernspan doctor` checks.
    const CHECKS: &[Check];

    /// Called by each `init()`, whether or not the program has started the API.
    fn start();

    /// Writes the records that the vendor's library has buffered, and gives up at `deadline`.
    fn drain(deadline: Instant);

    /// Waits for device work. `is_forwarded` if another copy of this crate asks, having already
    /// done what it could itself.
    fn synchronize(is_forwarded: bool);
}
