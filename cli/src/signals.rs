//! Forwards signals, so that the launcher is invisible to the program and to whoever started it.
//! The program gets each signal once, and the launcher stops, continues and dies when the program
//! does.

#![expect(
    unsafe_code,
    reason = "the standard library cannot read or change how signals are handled"
)]

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use kernspan_probe::sudden_exit;
use libc::{
    SIGBUS, SIGCHLD, SIGFPE, SIGILL, SIGINT, SIGKILL, SIGQUIT, SIGSEGV, SIGSTOP, SIGSYS, SIGTRAP,
    SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH, SIGXCPU, c_int, siginfo_t,
};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{DumpableBehavior, Pid, WaitOptions, set_dumpable_behavior, wait};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::foreground;
use crate::witness::{Sent, Witness, Witnesses};

/// These cannot be caught, or tell of a fault in the launcher itself.
const NOT_CAUGHT: [c_int; 8] = [SIGKILL, SIGSTOP, SIGILL, SIGFPE, SIGSEGV, SIGBUS, SIGTRAP, SIGSYS];
/// A terminal sends these to a whole process group.
const FROM_TERMINAL: [c_int; 6] = [SIGINT, SIGQUIT, SIGWINCH, SIGTSTP, SIGTTIN, SIGTTOU];
/// How long a sender may take to get from one process of a service to the others. A signal is delayed
/// for that long before it is forwarded.
const SENDING_TIME: Duration = Duration::from_millis(100);
/// The kernel merges a signal with one that is still pending. `timeout` relies on that: it signals
/// its child, and then at once its group.
const MERGING_TIME: Duration = Duration::from_millis(2);
const GROUP_INTERVAL: Duration = Duration::from_millis(250);

struct DelayedSignal {
    since: Instant,
    sent: Sent,
    /// What `sigqueue` sent with it.
    value: Option<libc::sigval>,
}

pub struct Forwarder {
    program: Pid,
    /// Never dropped: a handler that found its pipe closed would raise SIGPIPE without end.
    signals: ManuallyDrop<SignalDelivery<UnixStream, WithRawSiginfo>>,
    delayed: VecDeque<DelayedSignal>,
    witnesses: Witnesses,
    /// Whether we look for the program to leave our process group.
    watches_group: bool,
}

impl Forwarder {
    /// Call it before the program starts, so that no signal is missed.
    pub fn install(program: Pid, witnesses: Witnesses) -> io::Result<Self> {
        let caught = (1..32).filter(|it| !NOT_CAUGHT.contains(it));
        let caught = caught.chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
        let (read, write) = UnixStream::pair()?;
        let signals = SignalDelivery::with_pipe(read, write, WithRawSiginfo, caught)?;
        // The program may catch what it inherited as blocked.
        // SAFETY: a zeroed set is the empty one.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut()) };
        let watches_group = foreground::leads_a_job();
        Ok(Self {
            watches_group,
            program,
            signals: ManuallyDrop::new(signals),
            delayed: VecDeque::new(),
            witnesses,
        })
    }

    /// It also reaps orphans.
    pub fn forward_until_exit(&mut self) -> io::Result<ExitStatus> {
        let status = self.forward_all();
        self.witnesses = None;
        self.signals.pending().for_each(drop);
        // A terminal may answer a write from the background with SIGTTOU, again and again if caught.
        // SAFETY: the call takes no pointers.
        unsafe { libc::signal(SIGTTOU, libc::SIG_IGN) };
        status
    }

    /// Dies by the signal that killed the program, which shells and service managers tell from an
    /// exit. Returns the status to exit with if it exited, or if we are a container's first process.
    pub fn end_as(mut self, status: ExitStatus) -> u8 {
        // A Ctrl-C during the last delivery is to end a shell's loop too.
        let interrupted = self.signals.pending().find(|it| it.si_signo == SIGINT && it.si_code > 0);
        if let Some(signal) = status.signal().or(interrupted.map(|it| it.si_signo)) {
            // Our core would replace the program's.
            let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
            sudden_exit::die_by(signal);
        }
        status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
    }

    fn forward_all(&mut self) -> io::Result<ExitStatus> {
        let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        let mut stopped_by = None;
        loop {
            self.signals.pending().for_each(|info| self.receive(&info));
            // The program is reaped only here, so its id cannot be another process's below.
            while let Some((child, status)) = wait(changes)? {
                let has_ended = status.exited() || status.signaled();
                match (child == self.program, has_ended) {
                    (true, true) => return Ok(ExitStatus::from_raw(status.as_raw())),
                    (true, false) => stopped_by = status.stopping_signal(),
                    (false, true) => self.witnesses().for_each(|it| it.note_reaped(child)),
                    (false, false) => {}
                }
            }
            self.forward_due();
            match stopped_by.take_if(|_| self.delayed.is_empty()) {
                Some(SIGTTIN | SIGTTOU) if foreground::hand_over(self.program) => {}
                Some(signal) => self.stop(signal),
                None => {
                    self.watch_group();
                    self.sleep();
                }
            }
        }
    }

    fn witnesses(&mut self) -> impl Iterator<Item = &mut Witness> {
        self.witnesses.iter_mut().flatten()
    }

    fn is_program_in_our_group(&self) -> bool {
        // SAFETY: the calls take no pointers. In a container both may give zero.
        unsafe { libc::getpgid(self.program.as_raw_pid()) == libc::getpgrp() }
    }

    /// We are not told when a child of the program stops for lack of the terminal, as under `timeout`.
    fn watch_group(&mut self) {
        if self.watches_group && foreground::leads_in_our_place(self.program) {
            // In a pipeline, a pager may need the terminal more.
            self.watches_group =
                foreground::others_in_our_group() <= usize::from(self.witnesses.is_some());
            if self.watches_group {
                foreground::hand_over(self.program);
            }
        }
    }

    fn receive(&mut self, info: &siginfo_t) {
        let (signal, is_from_kernel) = (info.si_signo, info.si_code > 0);
        // SAFETY: a signal that a process has sent has a sender.
        let sender = if is_from_kernel { 0 } else { unsafe { info.si_pid() } };
        let sent = Sent { signal, sender };
        // What the program sends to its parent or its group must not come back to it.
        let ours = [self.program, rustix::process::getpid()].into_iter();
        let mut ours = ours.chain(self.witnesses.iter().flatten().map(Witness::pid));
        let is_merged = |delayed: &DelayedSignal| {
            delayed.sent == sent && delayed.since.elapsed() < MERGING_TIME
        };
        if signal == SIGCHLD
            || is_from_kernel && signal == SIGXCPU
            || ours.any(|pid| pid.as_raw_pid() == sent.sender)
            || signal < libc::SIGRTMIN() && self.delayed.iter().any(is_merged)
        {
            return;
        }
        // SAFETY: a signal with this code has a value.
        let value = (info.si_code == libc::SI_QUEUE).then(|| unsafe { info.si_value() });
        let delayed = DelayedSignal { since: Instant::now(), sent, value };
        if !(is_from_kernel && FROM_TERMINAL.contains(&signal)) {
            self.delayed.push_back(delayed);
        } else if !self.is_program_in_our_group() {
            self.forward(&delayed, true);
        }
    }

    fn forward_due(&mut self) {
        loop {
            let oldest = self.delayed.front().map_or_else(Instant::now, |delayed| delayed.since);
            self.witnesses().for_each(|witness| witness.forget(oldest, SENDING_TIME));
            if oldest.elapsed() < SENDING_TIME {
                return;
            }
            let Some(delayed) = self.delayed.pop_front() else { return };
            let seen = self.witnesses.as_mut().map(|witnesses| {
                witnesses.each_mut().map(|witness| {
                    witness.catch_up();
                    witness.take(delayed.sent)
                })
            });
            let [went_to_group, went_to_all] = seen.unwrap_or_default();
            if !(went_to_all || went_to_group && self.is_program_in_our_group()) {
                self.forward(&delayed, went_to_group);
            }
        }
    }

    fn forward(&self, delayed: &DelayedSignal, went_to_group: bool) {
        let (program, signal) = (self.program.as_raw_pid(), delayed.sent.signal);
        // SAFETY: the calls follow no pointers.
        unsafe {
            match delayed.value {
                Some(value) => libc::sigqueue(program, signal, value),
                None if went_to_group && foreground::leads_in_our_place(self.program) => {
                    libc::killpg(program, signal)
                }
                None => libc::kill(program, signal),
            }
        };
    }

    /// Until a signal comes, a witness speaks, or a delayed signal is due.
    fn sleep(&mut self) {
        let due = self
            .delayed
            .front()
            .map(|delayed| SENDING_TIME.saturating_sub(delayed.since.elapsed()));
        let due = due.or(self.watches_group.then_some(GROUP_INTERVAL));
        let sockets = self.witnesses.iter().flatten().filter_map(Witness::socket);
        let sockets = sockets.chain([self.signals.get_read()]);
        let mut sources: Vec<_> = sockets.map(|it| PollFd::new(it, PollFlags::IN)).collect();
        let _ = poll(&mut sources, due.and_then(|due| due.try_into().ok()).as_ref());
        let ready: Vec<_> = sources.iter().map(|source| !source.revents().is_empty()).collect();
        let listening = self.witnesses().filter(|witness| witness.socket().is_some());
        listening.zip(ready).filter(|(_, is_ready)| *is_ready).for_each(|(it, _)| _ = it.receive());
    }

    /// A shell takes its terminal back only when its own child, the launcher, stops.
    fn stop(&mut self, signal: c_int) {
        let program = self.program;
        // Whoever has stopped the program alone will also continue it alone.
        let will_wake = self.witnesses().last().is_some_and(|it| it.wake_us_with(program));
        if will_wake || signal != SIGSTOP {
            // SAFETY: zero is valid for all their fields, and is the default action.
            unsafe {
                let (default, mut ours): (libc::sigaction, libc::sigaction) = mem::zeroed();
                libc::sigaction(signal, &default, &mut ours);
                libc::raise(signal);
                libc::sigaction(signal, &ours, ptr::null_mut());
            }
        }
        self.witnesses().last().into_iter().for_each(Witness::catch_up);
    }
}
