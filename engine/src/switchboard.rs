//! What `kernspan ctl` talks to. It takes one line from a process of the same user, and answers
//! with some lines and an empty one.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use kernspan_probe::control::{Control, PAUSE_SIGN_SUFFIX};
use kernspan_probe::os::{Admission, Door};
use kernspan_probe::setting::{self, FOREVER};

/// What follows the engine's address in that of its switchboard.
pub const SWITCHBOARD_SUFFIX: &str = "/ctl";
/// Vendor libraries are switched on this long before the markers, so that no request lacks kernels.
const VENDOR_DELAY: Duration = Duration::from_millis(300);
const MAX_CALLERS: usize = 16;
const MAX_VISITORS: usize = 256;
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Recording,
    Paused,
    ResumingAt(Instant),
}

struct Capture {
    until: Instant,
    then_pause: bool,
}

struct Caller {
    stream: UnixStream,
    since: Instant,
    /// Its order has been carried out, or is being.
    was_heard: bool,
}

pub(crate) struct Switchboard {
    engine: String,
    door: Option<Door>,
    callers: Vec<Caller>,
    state: State,
    pause_sign: Option<Door>,
    capture: Option<Capture>,
}

impl Switchboard {
    /// If it cannot listen, callers are told so by their `connect`.
    pub fn new(engine: &str, is_paused: bool) -> Self {
        let mut switchboard = Self {
            engine: engine.to_owned(),
            door: Door::open(&format!("{engine}{SWITCHBOARD_SUFFIX}"), Admission::SameUser).ok(),
            callers: Vec::new(),
            state: if is_paused { State::Paused } else { State::Recording },
            pause_sign: None,
            capture: None,
        };
        switchboard.tend_pause_sign();
        switchboard
    }

    /// Mends the switches of a process that came just as the state changed.
    pub fn greet(&self, control: &Control) {
        let has_resumed_itself = control.has_paused() && !control.is_paused();
        if control.is_paused_by_engine() || self.state != State::Recording && !has_resumed_itself {
            self.apply(control);
        }
    }

    fn apply(&self, control: &Control) {
        match self.state {
            State::Recording => control.resume(),
            State::Paused => control.pause_by_engine(),
            State::ResumingAt(_) => {
                control.pause_by_engine();
                control.wake_vendors();
            }
        }
    }

    fn tend_pause_sign(&mut self) {
        let sign = self.pause_sign.take();
        if self.state != State::Recording {
            let name = || format!("{}{PAUSE_SIGN_SUFFIX}", self.engine);
            self.pause_sign = sign.or_else(|| Door::open(&name(), Admission::SameUser).ok());
        }
        let visitors = std::iter::from_fn(|| self.pause_sign.as_mut()?.accept());
        visitors.take(MAX_VISITORS).for_each(drop);
    }

    /// Carries out what has been ordered. `describe` gives the rest of the status. After an
    /// order, it gives how long a capture is now to last.
    pub fn serve(
        &mut self,
        controls: &[&Control],
        has_devices: bool,
        describe: impl Fn() -> String,
    ) -> Option<Duration> {
        let now = Instant::now();
        let arrivals = std::iter::from_fn(|| self.door.as_mut()?.accept());
        for (stream, _) in arrivals.take(MAX_CALLERS - self.callers.len()).flatten() {
            self.callers.push(Caller { stream, since: now, was_heard: false });
        }
        let mut callers = std::mem::take(&mut self.callers);
        let before = self.state;
        let mut was_ordered = false;
        callers.retain_mut(|caller| {
            let mut line = [0; 64];
            match (!caller.was_heard).then(|| caller.stream.read(&mut line)) {
                Some(Ok(len)) => {
                    let order = String::from_utf8_lossy(&line[..len]);
                    caller.was_heard = self.obey(order.trim(), now, has_devices).is_some();
                    was_ordered |= caller.was_heard && order.trim() != "status";
                    caller.was_heard
                }
                Some(Err(error)) => {
                    error.kind() == io::ErrorKind::WouldBlock && now - caller.since < PATIENCE
                }
                None => true,
            }
        });
        if matches!(self.state, State::ResumingAt(at) if at <= now) {
            self.state = State::Recording;
        }
        if self.capture.take_if(|capture| capture.until <= now).is_some_and(|over| over.then_pause)
        {
            self.state = State::Paused;
        }
        self.tend_pause_sign();
        if was_ordered || self.state != before {
            controls.iter().for_each(|control| self.apply(control));
        }
        if !matches!(self.state, State::ResumingAt(_)) {
            for mut caller in callers.extract_if(.., |caller| caller.was_heard) {
                let answer =
                    format!("state: {}\n{}\n\n", self.state_text(controls, now), describe());
                let _ = caller.stream.write_all(answer.as_bytes());
            }
        }
        self.callers = callers;
        was_ordered.then(|| self.capture.as_ref().map_or(Duration::ZERO, |it| it.until - now))
    }

    /// `None` for an order that it does not know.
    fn obey(&mut self, order: &str, now: Instant, has_devices: bool) -> Option<()> {
        let resumed = match self.state {
            State::Paused if has_devices => State::ResumingAt(now + VENDOR_DELAY),
            State::Paused => State::Recording,
            state => state,
        };
        match order.split_once(' ').unwrap_or((order, "")) {
            ("status", "") => {}
            ("pause", "") => (self.state, self.capture) = (State::Paused, None),
            ("resume", "") => (self.state, self.capture) = (resumed, None),
            ("capture", length) => {
                let length = setting::duration(length).ok()?.min(FOREVER);
                let from = if let State::ResumingAt(at) = resumed { at } else { now };
                let then_pause =
                    self.capture.as_ref().map_or(self.state == State::Paused, |it| it.then_pause);
                (self.state, self.capture) =
                    (resumed, Some(Capture { until: from + length, then_pause }));
            }
            _ => return None,
        }
        Some(())
    }

    fn state_text(&self, controls: &[&Control], now: Instant) -> String {
        let is_paused = self.state == State::Paused;
        let state = match &self.capture {
            Some(Capture { until, then_pause }) => {
                let then = if *then_pause { ", then paused" } else { "" };
                format!("capturing for {:.1} s more{then}", (*until - now).as_secs_f64())
            }
            None => if is_paused { "paused" } else { "recording" }.to_owned(),
        };
        let done = if is_paused { "resumed" } else { "paused" };
        match controls.iter().filter(|control| control.is_paused() != is_paused).count() {
            0 => state,
            others => format!("{state}, but {others} of the processes {done} by their own call"),
        }
    }
}
