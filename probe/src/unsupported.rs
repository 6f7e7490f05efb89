//! Systems other than Linux: a probe that is always off.

use crate::table::{OFF, Table};

/// The operating system's services that other crates use, as far as reading trace files needs them.
pub mod os {
    pub use crate::setting::variable;
    pub use crate::sys::*;
}

static TABLE: Table = Table::inert(OFF);

pub(crate) fn elect() -> &'static Table {
    &TABLE
}

/// Whether the calling thread is known to be running its destructors.
pub fn thread_is_ending() -> bool {
    false
}
