//! One window: attaching CUPTI, and detaching it at a safe moment.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use kernspan_cuda_sys::cupti as sys;
use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::window::Closed;
use kernspan_probe::{contain_panic, keeping_errno, process, warn};

use super::others::others;
use crate::cuda::cupti::{CUPTI, Cupti, Subscriber};
use crate::cuda::safepoint::{self, Stopping};
use crate::cuda::{buffers, coverage, driver};
use crate::fork::Process;

/// How long stopped threads wait for a launcher that is in no call.
const IDLE_PATIENCE: Duration = Duration::from_millis(25);
/// How long they wait for calls to return and for the device to finish, as they mostly would anyway.
const BUSY_PATIENCE: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_micros(200);
const ATTEMPTS: u32 = 6;

static SUBSCRIBED_IN: OnceLock<Process> = OnceLock::new();

pub(super) struct Window {
    cupti: &'static Cupti,
    /// `None` if CUPTI is to stay attached.
    subscriber: Option<Subscriber>,
    attaching_ns: [u64; 2],
    stall_ns: u64,
    failed_attempts: u32,
}

/// How far closing has come.
pub(super) enum Closing {
    Done,
    /// The launchers are idle. The first to return from a call will wake the detacher.
    Waiting,
    Failed,
}

impl Window {
    pub fn open(cupti: &'static Cupti, is_automatic: bool) -> Result<Self, String> {
        let stays_attached = {
            let mut others = others();
            if others.are_profiling() {
                return Err("another profiler, such as torch.profiler, is using CUPTI".to_owned());
            }
            if is_automatic && !others.stays_attached && safepoint::step_threads() > 1 {
                let reason = "several threads run steps, so no moment to detach CUPTI may be safe";
                return Err(reason.to_owned());
            }
            if is_automatic && others.came_unseen {
                let reason = "the program loaded CUPTI after it started CUDA, so another profiler may be using \
                              it; load it first, as by importing torch";
                return Err(reason.to_owned());
            }
            (others.is_ours, others.are_settings_lost) = (true, true);
            others.stays_attached
        };
        let start_ns = monotonic_ns();
        let mut window = Self {
            cupti,
            subscriber: None,
            attaching_ns: [start_ns; 2],
            stall_ns: 0,
            failed_attempts: 0,
        };
        coverage::await_window();
        if stays_attached {
            cupti.return_buffers();
        } else {
            SUBSCRIBED_IN.get_or_init(Process::this);
            safepoint::begin_subscription();
            let subscriber = cupti.subscribe_to_calls(on_call);
            window.subscriber = Some(subscriber.inspect_err(|_| others().is_ours = false)?);
        }
        process::control().window.set_open(start_ns);
        if let Err(reason) = cupti.enable_for_window() {
            window.switch_off(Duration::ZERO);
            return Err(reason);
        }
        coverage::begin();
        window.attaching_ns[1] = monotonic_ns();
        window.stall_ns = window.attaching_ns[1] - start_ns;
        safepoint::write_attach_stalls(window.attaching_ns);
        Ok(window)
    }

    pub fn flush(&self, is_forced: bool) {
        driver::describe_devices();
        self.cupti.flush(is_forced);
        // A free launcher is known only once it has launched.
        if monotonic_ns() - self.attaching_ns[1] < 500_000_000 {
            safepoint::write_attach_stalls(self.attaching_ns);
        }
    }

    /// One attempt. After the last that fails, CUPTI stays attached.
    pub fn close(&mut self) -> Closing {
        if self.subscriber.is_none() {
            self.switch_off(BUSY_PATIENCE);
            return Closing::Done;
        }
        safepoint::set_stopping(Stopping::Launchers);
        let census = safepoint::census();
        if census.stopped == 0 && census.launchers > 0 {
            return Closing::Waiting;
        }
        let began = Instant::now();
        let has_detached = self.detach(began);
        safepoint::set_stopping(Stopping::Nobody);
        self.stall_ns += began.elapsed().as_nanos() as u64;
        self.failed_attempts += u32::from(!has_detached);
        if has_detached {
            self.finish();
        } else if self.failed_attempts < ATTEMPTS {
            return Closing::Failed;
        } else {
            warn(
                "CUPTI stays attached, which costs about 1 µs for each launch: the threads that launch CUDA \
                 work could not all be stopped at once, and to detach while one launches is not safe",
            );
            self.switch_off(BUSY_PATIENCE);
        }
        Closing::Done
    }

    /// The records stay on to the end. A graph that is replayed after they went off would make the GPU
    /// fault once CUPTI is detached.
    fn detach(&mut self, began: Instant) -> bool {
        loop {
            let census = safepoint::census();
            let patience = if census.idle_launchers > 0 { IDLE_PATIENCE } else { BUSY_PATIENCE };
            if census.launchers == 0 {
                safepoint::set_stopping(Stopping::Everybody);
                let _own_calls = safepoint::own_calls();
                // Detaching waits for the device, whose work might be waiting for a stopped thread's.
                if census.in_calls == 0 && self.is_drained() {
                    let census = safepoint::census();
                    if census.launchers + census.in_calls == 0 && safepoint::stops_everybody() {
                        coverage::end();
                        self.cupti.finalize();
                        return true;
                    }
                }
            }
            if began.elapsed() > patience {
                return false;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Whether all the work that has been launched is finished, and its records are taken.
    fn is_drained(&self) -> bool {
        self.flush(false);
        !buffers::are_lent()
    }

    /// Closes it and leaves CUPTI attached, which is safe at any moment. `patience` is for the last work.
    pub fn switch_off(&mut self, patience: Duration) {
        safepoint::set_stopping(Stopping::Nobody);
        others().stays_attached = true;
        coverage::end();
        self.subscriber.take().inspect(|subscriber| self.cupti.unsubscribe(*subscriber));
        self.cupti.switch_off();
        let began = Instant::now();
        while !self.is_drained() && began.elapsed() < patience {
            std::thread::sleep(10 * POLL_INTERVAL);
        }
        self.cupti.disable();
        self.finish();
    }

    fn finish(&self) {
        others().is_ours = false;
        let (start_ns, stall_ns) = (self.attaching_ns[0], self.stall_ns);
        process::control().window.set_closed(Closed { start_ns, end_ns: monotonic_ns(), stall_ns });
    }
}

unsafe extern "C" fn on_call(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    // A forked child has no thread that would end a stop.
    if !SUBSCRIBED_IN.get().is_some_and(|process| process.is_this()) {
        return;
    }
    // SAFETY: we subscribe only to the two domains whose callbacks have this data.
    let site = unsafe { (*data.cast::<sys::CallbackData>()).callback_site };
    contain_panic(|| {
        keeping_errno(|| match site {
            sys::API_ENTER => {
                safepoint::enter_call(CUPTI.get().is_some_and(|it| it.launches(domain, id)))
            }
            _ => safepoint::exit_call(),
        })
    });
}
