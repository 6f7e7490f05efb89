//! An engine for the length of a profile: the one that reads this process, or else one of its own.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use kernspan_pipeline::{Engine, Plan};
use kernspan_probe::{os, process};

use super::collectors::start_collectors;

/// The last engine that this process, or the one that it was forked from, started and has not stopped.
static ADDRESS: Mutex<Option<String>> = Mutex::new(None);
/// The engine that profiles share while there is no other.
static SPARE: Mutex<Weak<Spare>> = Mutex::new(Weak::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has a new engine read this process.
pub(super) fn attach(engine: Engine) -> Result<Engine, String> {
    if let Err(error) = process::attach(engine.address()) {
        engine.cancel();
        return Err(format!("cannot set up shared memory: {error}"));
    }
    *lock(&ADDRESS) = Some(engine.address().to_owned());
    Ok(engine)
}

/// Ends what [`attach`] began, but for stopping the engine.
pub(super) fn detach() {
    process::detach();
    *lock(&ADDRESS) = None;
}

/// Where other processes can join the engine that this one started.
pub fn engine_address() -> Option<String> {
    lock(&ADDRESS).clone()
}

/// Whether a profile's own engine reads this process, which a session must then not join.
pub(super) fn is_lent() -> bool {
    lock(&SPARE).strong_count() > 0
}

struct Spare {
    engine: Option<Engine>,
    pid: u32,
}

impl Drop for Spare {
    fn drop(&mut self) {
        let engine = self.engine.take();
        // A forked child has no thread to stop.
        if self.pid != std::process::id() {
            return std::mem::forget(engine);
        }
        detach();
        engine.map(|engine| engine.stop(Duration::ZERO));
    }
}

pub(crate) struct Lease {
    address: String,
    spare: Option<Arc<Spare>>,
}

impl Lease {
    pub fn take() -> Result<Self, String> {
        if kernspan_probe::is_disabled() {
            return Err("OTEL_SDK_DISABLED is true".to_owned());
        }
        let mut shared = lock(&SPARE);
        if !process::check_engine() {
            let engine = attach(Plan::start_for_profiles()?)?;
            let address = engine.address().to_owned();
            let spare = Arc::new(Spare { engine: Some(engine), pid: std::process::id() });
            *shared = Arc::downgrade(&spare);
            start_collectors();
            return Ok(Self { address, spare: Some(spare) });
        }
        start_collectors();
        let address = engine_address().or_else(os::launcher_address);
        let address = address.ok_or("another copy of kernspan in this process has the session")?;
        Ok(Self { address, spare: shared.upgrade() })
    }

    pub fn address(&self) -> &str {
        &self.address
    }
}

impl Drop for Lease {
    /// Under the lock, so that the next lease does not take an engine that is being stopped.
    fn drop(&mut self) {
        let _shared = lock(&SPARE);
        self.spare = None;
    }
}
