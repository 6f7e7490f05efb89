//! What the program's own CUPTI clients, such as torch.profiler, have done. They always come first.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::common::lock;
use crate::cuda::cupti::ClientSettings;

/// A client that has switched its records off may still be collecting them for so long.
const QUIET: Duration = Duration::from_secs(1);

pub(super) struct Others {
    kinds: BTreeSet<u32>,
    last_call: Option<Instant>,
    pub settings: ClientSettings,
    /// Whether CUPTI is attached for good, since they use it or since we could not detach it.
    pub stays_attached: bool,
    /// Whether they loaded CUPTI while we were not watching, and so may have called it.
    pub came_unseen: bool,
    /// Whether a window is open, or is being opened.
    pub is_ours: bool,
    /// Whether a window has replaced their settings.
    pub are_settings_lost: bool,
}

pub(super) fn others() -> MutexGuard<'static, Others> {
    static OTHERS: Mutex<Others> = Mutex::new(Others {
        kinds: BTreeSet::new(),
        last_call: None,
        settings: ClientSettings::DEFAULT,
        stays_attached: false,
        came_unseen: false,
        is_ours: false,
        are_settings_lost: false,
    });
    lock(&OTHERS)
}

impl Others {
    pub fn are_profiling(&self) -> bool {
        !self.kinds.is_empty() || self.last_call.is_some_and(|at| at.elapsed() < QUIET)
    }

    /// Takes a call that one of them is about to make.
    pub fn see(&mut self, function: &CStr, [first, second]: [usize; 2]) {
        (self.last_call, self.stays_attached) = (Some(Instant::now()), true);
        match function.to_bytes() {
            b"cuptiActivityEnable" => _ = self.kinds.insert(first as u32),
            b"cuptiActivityDisable" => _ = self.kinds.remove(&(first as u32)),
            b"cuptiActivityRegisterCallbacks" => self.settings.buffers = Some([first, second]),
            b"cuptiActivityRegisterTimestampCallback" => self.settings.clock = Some(first),
            b"cuptiSetThreadIdType" => self.settings.thread_ids = first as u32,
            b"cuptiFinalize" => {
                (self.settings, self.stays_attached) = (ClientSettings::DEFAULT, false);
                self.kinds.clear();
            }
            _ => {}
        }
    }
}
