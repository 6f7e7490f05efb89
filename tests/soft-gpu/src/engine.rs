//! The worker thread behind a queue or an immediate command list.

use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::time::Duration;
use std::{panic, thread};

use level_zero_sys::ze;

use crate::command::Job;
use crate::ffi::Result;
use crate::lock;
use crate::signal::FOREVER;

#[derive(Default)]
struct Progress {
    submitted: u64,
    finished: u64,
    /// A job panicked, so nothing more will run.
    lost: bool,
}

/// Runs jobs in order. Once dropped, its thread finishes them and ends.
pub struct Engine {
    jobs: mpsc::Sender<Job>,
    progress: Arc<(Mutex<Progress>, Condvar)>,
    synchronous: bool,
    pub ordinal: u32,
    pub index: u32,
    pub flags: u32,
}

impl Engine {
    pub fn start(device: u32, desc: ze::CommandQueueDesc) -> Result<Self> {
        let (jobs, inbox) = mpsc::channel::<Job>();
        let progress = Arc::new((Mutex::new(Progress::default()), Condvar::new()));
        let shared = Arc::clone(&progress);
        let work = move || {
            let (progress, changed) = &*shared;
            for job in inbox {
                let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| job.run(device)));
                let mut progress = lock(progress);
                progress.finished += 1;
                progress.lost = outcome.is_err();
                changed.notify_all();
                if progress.lost {
                    break;
                }
            }
        };
        thread::Builder::new()
            .name(format!("soft-gpu-{device}"))
            .spawn(work)
            .map_err(|_| ze::ERROR_OUT_OF_HOST_MEMORY)?;
        Ok(Self {
            jobs,
            progress,
            synchronous: desc.mode == ze::COMMAND_QUEUE_MODE_SYNCHRONOUS,
            ordinal: desc.ordinal,
            index: desc.index,
            flags: desc.flags,
        })
    }

    pub fn submit(&self, jobs: impl IntoIterator<Item = Job>) -> Result {
        let mut progress = lock(&self.progress.0);
        for job in jobs {
            self.jobs.send(job).map_err(|_| ze::ERROR_DEVICE_LOST)?;
            progress.submitted += 1;
        }
        drop(progress);
        if self.synchronous { self.synchronize(FOREVER) } else { Ok(()) }
    }

    /// Waits for the jobs submitted so far.
    pub fn synchronize(&self, timeout_ns: u64) -> Result {
        let (progress, changed) = &*self.progress;
        let progress = lock(progress);
        let target = progress.submitted;
        let (progress, _) = changed
            .wait_timeout_while(progress, Duration::from_nanos(timeout_ns), |progress| {
                progress.finished < target && !progress.lost
            })
            .unwrap_or_else(PoisonError::into_inner);
        if progress.lost {
            Err(ze::ERROR_DEVICE_LOST)
        } else if progress.finished < target {
            Err(ze::NOT_READY)
        } else {
            Ok(())
        }
    }
}
