//! The engine's control socket. A client sends one request, as a line of text.
//!
//! `status`, `pause`, `resume` and `capture MILLISECONDS` come from `kernspan ctl`, and only from a
//! process of our own user. The answer is some lines and an empty one. `profile` may come from any
//! descendant, and its connection is handed on.

use std::io::{self, Read, Write};
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use kernspan_probe::control::{Control, PAUSE_SIGN_SUFFIX};
use kernspan_probe::os::{self, Connection, ListenSocket};
use kernspan_probe::setting::{self, FOREVER};
use kernspan_probe::window::{Offer, Wish};

/// What follows the engine's address in that of its control socket.
pub const CONTROL_SUFFIX: &str = "/ctl";
/// The request for a profile of the client's process.
pub const PROFILE_REQUEST: &str = "profile\n";
/// Begins a line of the answer to `capture` that says why a process records no kernels.
pub const REFUSAL_PREFIX: &str = "refused: ";
/// How long that answer waits for windows to open.
const WINDOW_TIMEOUT: Duration = Duration::from_secs(5);
/// Vendor libraries are switched on this long before the markers, so that no request lacks kernels.
const VENDOR_DELAY: Duration = Duration::from_millis(300);
const MAX_CLIENTS: usize = 64;
/// How many connections to the pause sign are accepted in one pass.
const MAX_PAUSE_CHECKS: usize = 256;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Recording,
    Paused,
    ResumingAt(Instant),
}

struct Capture {
    until: Instant,
    then_pause: bool,
    /// Until its windows have opened: its length, and when they were asked for.
    opening: Option<(Duration, Instant)>,
}

pub(crate) struct ControlServer {
    engine: String,
    socket: Option<ListenSocket>,
    /// The clients that have sent no request yet, and when they connected.
    silent: Vec<(Connection, Instant)>,
    /// The clients that get their answer once the state is stable, and whether each asked for a capture.
    waiting: Vec<(Connection, bool)>,
    profile_clients: Option<SyncSender<Connection>>,
    state: State,
    /// It is open while the engine is paused, which is how a new process knows to start paused.
    pause_sign: Option<ListenSocket>,
    capture: Option<Capture>,
}

impl ControlServer {
    /// If it cannot listen, clients are told so by their `connect`.
    pub fn new(
        engine: &str,
        is_paused: bool,
        profile_clients: Option<SyncSender<Connection>>,
    ) -> Self {
        let mut server = Self {
            engine: engine.to_owned(),
            socket: ListenSocket::open(&format!("{engine}{CONTROL_SUFFIX}")).ok(),
            silent: Vec::new(),
            waiting: Vec::new(),
            profile_clients,
            state: if is_paused { State::Paused } else { State::Recording },
            pause_sign: None,
            capture: None,
        };
        server.update_pause_sign();
        server
    }

    /// Corrects the switches of a new process, which may have attached just as the state changed.
    pub fn attach(&self, control: &Control) {
        let has_resumed_itself = control.has_paused() && !control.is_paused();
        if control.is_paused_by_engine() || self.state != State::Recording && !has_resumed_itself {
            self.apply(control);
        }
        if self.capture.is_some() {
            control.window.ask(Wish::Capture);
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

    fn update_pause_sign(&mut self) {
        let sign = self.pause_sign.take();
        if self.state != State::Recording {
            let name = || format!("{}{PAUSE_SIGN_SUFFIX}", self.engine);
            self.pause_sign = sign.or_else(|| ListenSocket::open(&name()).ok());
        }
        let checks = std::iter::from_fn(|| self.pause_sign.as_mut()?.accept());
        checks.take(MAX_PAUSE_CHECKS).for_each(drop);
    }

    /// Executes the requests that have come. `describe` gives the rest of the status, given whether
    /// the client asked for a capture. After a request that sets the state, it gives how long a capture is now to last.
    pub fn serve(
        &mut self,
        controls: &[&Control],
        has_devices: bool,
        describe: impl Fn(bool) -> String,
    ) -> Option<Duration> {
        let (now, before, mut was_set) = (Instant::now(), self.state, false);
        self.accept(now);
        for (mut client, since) in std::mem::take(&mut self.silent) {
            let mut line = [0; 64];
            let read = client.stream.read(&mut line).map_err(|error| error.kind());
            let request = String::from_utf8_lossy(&line[..read.unwrap_or(0)]);
            if read == Err(io::ErrorKind::WouldBlock) && now - since < REQUEST_TIMEOUT {
                self.silent.push((client, since));
            } else if request == PROFILE_REQUEST {
                let _ = self.profile_clients.as_ref().map(|clients| clients.try_send(client));
            } else if (!client.is_other_user || os::is_same_user(&client.stream))
                && self.execute(request.trim(), now, has_devices).is_some()
            {
                was_set |= request.trim() != "status";
                let is_capture = request.starts_with("capture");
                if is_capture {
                    controls.iter().for_each(|it| it.window.ask(Wish::Capture));
                }
                self.waiting.push((client, is_capture));
            }
        }
        if matches!(self.state, State::ResumingAt(at) if at <= now) {
            self.state = State::Recording;
        }
        was_set |= self.follow_capture(controls, now);
        self.update_pause_sign();
        if was_set || self.state != before {
            controls.iter().for_each(|control| self.apply(control));
        }
        let is_opening = self.capture.as_ref().is_some_and(|it| it.opening.is_some());
        if !matches!(self.state, State::ResumingAt(_)) && !is_opening {
            for (mut client, is_capture) in std::mem::take(&mut self.waiting) {
                let answer = format!(
                    "state: {}\n{}\n\n",
                    self.state_text(controls, now),
                    describe(is_capture)
                );
                let _ = client.stream.write_all(answer.as_bytes());
            }
        }
        was_set.then(|| self.capture.as_ref().map_or(Duration::ZERO, |it| it.until - now))
    }

    /// Returns whether its end has moved, as it does while it waits for its windows to open.
    fn follow_capture(&mut self, controls: &[&Control], now: Instant) -> bool {
        let mut has_moved = false;
        if let Some(Capture { until, opening: opening @ Some(_), .. }) = &mut self.capture
            && let Some((length, asked)) = *opening
        {
            let is_pending =
                |it: &&Control| it.window.offer() != Offer::Nothing && it.window.answer().is_none();
            (has_moved, *until) = (now + length > *until, (now + length).max(*until));
            opening.take_if(|_| now - asked >= WINDOW_TIMEOUT || !controls.iter().any(is_pending));
        }
        let over = self.capture.take_if(|it| it.until <= now && it.opening.is_none());
        if over.is_some_and(|over| over.then_pause) {
            self.state = State::Paused;
        }
        for Control { window, .. } in controls.iter().filter(|_| self.capture.is_none()) {
            if window.wish().1 == Wish::Capture {
                window.ask(Wish::Closed);
            }
        }
        has_moved
    }

    fn accept(&mut self, now: Instant) {
        let room = MAX_CLIENTS - self.silent.len() - self.waiting.len();
        let arrivals = std::iter::from_fn(|| self.socket.as_mut()?.accept());
        self.silent.extend(arrivals.take(room).flatten().map(|client| (client, now)));
    }

    /// `None` for a request that it does not know.
    fn execute(&mut self, request: &str, now: Instant, has_devices: bool) -> Option<()> {
        let resumed = match self.state {
            State::Paused if has_devices => State::ResumingAt(now + VENDOR_DELAY),
            State::Paused => State::Recording,
            state => state,
        };
        match request.split_once(' ').unwrap_or((request, "")) {
            ("status", "") => {}
            ("pause", "") => (self.state, self.capture) = (State::Paused, None),
            ("resume", "") => (self.state, self.capture) = (resumed, None),
            ("capture", length) => {
                let length = setting::duration(length).ok()?.min(FOREVER);
                let from = if let State::ResumingAt(at) = resumed { at } else { now };
                let then_pause =
                    self.capture.as_ref().map_or(self.state == State::Paused, |it| it.then_pause);
                let capture =
                    Capture { until: from + length, then_pause, opening: Some((length, now)) };
                (self.state, self.capture) = (resumed, Some(capture));
            }
            _ => return None,
        }
        Some(())
    }

    fn state_text(&self, controls: &[&Control], now: Instant) -> String {
        let is_paused = self.state == State::Paused;
        let state = match &self.capture {
            Some(Capture { until, then_pause, .. }) => {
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

impl Drop for ControlServer {
    /// A forked child may hold copies of the descriptors, so closing them would tell no client.
    fn drop(&mut self) {
        self.accept(Instant::now());
        for client in self.silent.iter().map(|it| &it.0).chain(self.waiting.iter().map(|it| &it.0))
        {
            let _ = client.stream.shutdown(std::net::Shutdown::Both);
        }
    }
}
