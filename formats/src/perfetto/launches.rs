//! The recent launches, from which arrows lead to their device work.

use kernspan_model::BoundedMap;
use rustc_hash::FxHashSet;

/// So many are remembered at least. Seven eighths fill a hash table.
const GENERATION: usize = 7 << 15;

/// A process and a correlation id.
pub(super) type LaunchKey = (u32, u64);

#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub thread: u32,
    /// A time inside the call.
    pub time: u64,
    /// What the call's slice names its work by. Only the first operation can have it.
    pub link: Option<u64>,
}

pub(super) struct Launches {
    recent: BoundedMap<LaunchKey, Launch>,
    /// Of this window's work.
    awaited: FxHashSet<LaunchKey>,
}

impl Default for Launches {
    fn default() -> Self {
        Self { recent: BoundedMap::new(GENERATION), awaited: FxHashSet::default() }
    }
}

impl Launches {
    pub fn add(&mut self, key: LaunchKey, launch: Launch) {
        self.awaited.remove(&key);
        self.recent.insert(key, launch);
    }

    pub fn expect(&mut self, key: LaunchKey) {
        if self.recent.get(&key).is_none() {
            self.awaited.insert(key);
        }
    }

    /// Whether some work of this window has come before its launch.
    pub fn are_awaited(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn take(&mut self, key: LaunchKey) -> Option<Launch> {
        let launch = self.recent.get_mut(&key)?;
        Some(Launch { link: launch.link.take(), ..*launch })
    }

    pub fn end_window(&mut self) {
        self.awaited.clear();
    }
}
