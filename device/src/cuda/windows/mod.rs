//! Opens and closes [windows](kernspan_probe::window) as the engine wishes, on a thread of its own.
//! Attaching can take long, since it waits until no other thread is in the driver.

mod others;
mod window;

use std::ffi::CStr;
use std::sync::Once;
use std::time::{Duration, Instant};

use kernspan_probe::window::Wish;
use kernspan_probe::{Name, contain_panic, os, process};
use others::others;
use window::{Closing, Window};

use super::cupti::{CLIENT_CALLS, CUPTI, Cupti};
use super::safepoint::{self, DETACHER, Stopping};
use super::worker::{Order, Orders};
use super::{coverage, driver, find};
use crate::common::exit_deadline;
use crate::profiler_handover::{self, SingleClient};

const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_INTERVAL: Duration = Duration::from_secs(3600);
/// The program runs for so long between two attempts to detach.
const RETRY_AFTER: Duration = Duration::from_millis(50);
/// How long another profiler waits for the end of a window's last work.
const YIELD_PATIENCE: Duration = Duration::from_millis(500);

/// Neither loads nor calls CUPTI. If the program has loaded it, its clients are watched from now on.
pub(super) fn prepare() {
    coverage::await_window();
    find::loaded().map(|library| Cupti::look_up(library, true).map(watch));
}

fn watch(cupti: Cupti) -> &'static Cupti {
    let cupti = CUPTI.get_or_init(|| cupti);
    profiler_handover::watch::<Windows>(cupti.library);
    cupti
}

/// Call it now and then.
pub(super) fn follow_wish() {
    static STARTED: Once = Once::new();
    let switch = &process::control().window;
    let (serial, wish) = switch.wish();
    if switch.answer().is_none() {
        if wish != Wish::Closed {
            STARTED.call_once(|| {
                DETACHER
                    .start("kernspan-cupti", serve)
                    .unwrap_or_else(|it| answer(serial, Err(it)));
            });
        }
        DETACHER.wake();
    }
}

fn answer(serial: u32, result: Result<(), String>) {
    let result = result.map_err(|reason| Name::shared(reason.as_bytes()).id);
    process::control().window.set_answer(serial, result);
}

fn open(is_automatic: bool) -> Result<Window, String> {
    let cupti = match CUPTI.get() {
        Some(cupti) => cupti,
        None => {
            let came_unseen = find::loaded().is_some();
            let cupti = watch(Cupti::look_up(find::cupti()?, true)?);
            others().came_unseen = came_unseen;
            cupti
        }
    };
    cupti.check_can_detach()?;
    // It must run before CUPTI's destructors, which are registered as it loads and as it first attaches.
    static STOPS_AT_EXIT: [Once; 2] = [const { Once::new() }; 2];
    STOPS_AT_EXIT[0].call_once(|| os::at_exit(stop_at_exit));
    let window = Window::open(cupti, is_automatic)?;
    STOPS_AT_EXIT[1].call_once(|| os::at_exit(stop_at_exit));
    Ok(window)
}

pub(super) extern "C" fn stop_at_exit() {
    contain_panic(|| DETACHER.request(Order::Stop, exit_deadline()));
}

fn serve(orders: &Orders) {
    safepoint::exempt_this_thread();
    driver::relax_capture_mode();
    let (mut state, mut timeout) = (State::default(), Duration::ZERO);
    // However this thread ends, no other stays stopped.
    contain_panic(|| {
        loop {
            let request = orders.next_within(timeout);
            match request.as_ref().map(|request| request.order) {
                Some(Order::Stop) => return state.window.iter().for_each(|it| it.flush(true)),
                Some(Order::Flush) => state.window.iter().for_each(|it| it.flush(true)),
                Some(Order::Yield) => {
                    state.window.take().into_iter().for_each(|mut it| it.switch_off(YIELD_PATIENCE))
                }
                Some(Order::Wake) | None => {}
            }
            drop(request);
            timeout = state.advance();
        }
    });
    safepoint::set_stopping(Stopping::Nobody);
}

#[derive(Default)]
struct State {
    window: Option<Window>,
    /// When to try to close it, unless a capture goes on.
    closes_at: Option<Instant>,
}

impl State {
    /// Returns how long it can be left alone.
    fn advance(&mut self) -> Duration {
        let switch = &process::control().window;
        let (serial, wish) = switch.wish();
        let wish = if process::is_recording() { wish } else { Wish::Closed };
        let is_new = switch.answer().is_none();
        // A capture that another profiler was in the way of begins, or goes on, after it.
        let is_resumed = wish == Wish::Capture && self.window.is_none() && others().stays_attached;
        if is_new || is_resumed {
            let mut result = Ok(());
            if wish != Wish::Closed && self.window.is_none() {
                result = open(wish != Wish::Capture).map(|window| self.window = Some(window));
            }
            safepoint::set_stopping(Stopping::Nobody);
            self.closes_at = match wish {
                Wish::Automatic(length) => Some(Instant::now() + length),
                _ => None,
            };
            answer(serial, result);
        }
        let Some(window) = &mut self.window else {
            return if wish == Wish::Capture { FLUSH_INTERVAL } else { IDLE_INTERVAL };
        };
        let left = match self.closes_at {
            _ if wish == Wish::Capture => FLUSH_INTERVAL,
            Some(at) => at.saturating_duration_since(Instant::now()),
            None => Duration::ZERO,
        };
        match left.is_zero().then(|| window.close()) {
            Some(Closing::Done) => {
                self.window = None;
                Duration::ZERO
            }
            Some(Closing::Failed) => {
                self.closes_at = Some(Instant::now() + RETRY_AFTER);
                RETRY_AFTER
            }
            // Its last timed marker may end with no stop, and so wake nobody.
            Some(Closing::Waiting) | None => {
                window.flush(false);
                if left.is_zero() { FLUSH_INTERVAL } else { left.min(FLUSH_INTERVAL) }
            }
        }
    }
}

struct Windows;

impl SingleClient for Windows {
    const API: kernspan_probe::DeviceApi = kernspan_probe::DeviceApi::Cuda;
    const CALLS: &[&CStr] = CLIENT_CALLS;

    fn before_call(function: &CStr, arguments: [usize; 2]) {
        let Some(cupti) = CUPTI.get().filter(|_| !safepoint::is_exempt()) else { return };
        let (is_ours, settings) = {
            let mut others = others();
            let settings = std::mem::take(&mut others.are_settings_lost).then_some(others.settings);
            others.see(function, arguments);
            (others.is_ours, settings)
        };
        if is_ours {
            DETACHER.request(Order::Yield, exit_deadline());
        }
        settings.inspect(|settings| cupti.restore(settings));
    }
}
