//! Systems other than Linux: a probe that is always off.

use crate::table::{OFF, Table};

static TABLE: Table = Table::inert(OFF);

pub(crate) fn elect() -> &'static Table {
    &TABLE
}

/// Whether the calling thread is known to be running its destructors.
pub fn thread_is_ending() -> bool {
    false
}
