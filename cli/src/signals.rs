//! Stands between the program and whoever started the launcher, so that neither notices: passes
//! signals on, keeps their inherited settings, and reaps orphans as the first process of a container.

#![expect(
    unsafe_code,
    reason = "the standard library cannot read or restore how signals are handled"
)]

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, mem, ptr};

use libc::{SIGABRT, SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGPWR, SIGQUIT};
use libc::{SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, c_int};
use rustix::process::{Pid, WaitOptions, wait};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

/// A terminal sends these to its whole foreground group.
const FROM_TERMINAL: [c_int; 3] = [SIGINT, SIGQUIT, SIGWINCH];

static INHERITED_IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);

fn forwarded() -> impl Iterator<Item = c_int> {
    let others = [SIGHUP, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGABRT, SIGPWR];
    FROM_TERMINAL.into_iter().chain(others).chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zero is valid for all its fields, and with no new action the call only fills it.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// To be run before Rust's runtime, which ignores SIGPIPE for itself and resets it for children.
/// systemd starts services with it ignored, and a server may depend on that.
pub extern "C" fn note_inherited_signals() {
    INHERITED_IGNORED_SIGPIPE.store(is_ignored(SIGPIPE), Ordering::Relaxed);
}

/// Has the program ignore what it would have without us. Call it before [`Forwarder::install`].
pub fn hand_down_ignored(command: &mut Command) -> &mut Command {
    let ignored = [
        INHERITED_IGNORED_SIGPIPE.load(Ordering::Relaxed).then_some(SIGPIPE),
        is_ignored(SIGCHLD).then_some(SIGCHLD),
    ];
    let ignore = move || {
        // SAFETY: the call takes no pointers.
        ignored.into_iter().flatten().for_each(|it| _ = unsafe { libc::signal(it, libc::SIG_IGN) });
        Ok(())
    };
    // A hook costs the quicker way of starting a process.
    if ignored != [None; 2] {
        // SAFETY: `signal` may be called between `fork` and `exec`.
        unsafe { command.pre_exec(ignore) };
    }
    command
}

pub struct Forwarder(SignalsInfo<WithRawSiginfo>);

impl Forwarder {
    /// Call it before the program starts, so that no signal is missed.
    pub fn install() -> io::Result<Self> {
        // A handler would undo the ignoring, by `nohup` for one, that the program is to inherit.
        SignalsInfo::new(forwarded().filter(|signal| !is_ignored(*signal)).chain([SIGCHLD]))
            .map(Self)
    }

    pub fn forward_until_exit(mut self, child: &Child) -> io::Result<ExitStatus> {
        let program = Pid::from_child(child);
        // The program has its mask by now. It may catch what it inherited as ignored or blocked.
        forwarded().try_for_each(|signal| self.0.add_signal(signal))?;
        unblock_all();
        loop {
            // The program is reaped only here, so its id cannot be another process's below.
            while let Some((ended, status)) = wait(WaitOptions::NOHANG)? {
                if ended == program {
                    return Ok(ExitStatus::from_raw(status.as_raw()));
                }
            }
            for info in self.0.wait().filter(|info| is_for_program(info, program)) {
                // SAFETY: the call takes no pointers.
                unsafe { libc::kill(program.as_raw_pid(), info.si_signo) };
            }
        }
    }
}

fn is_for_program(info: &libc::siginfo_t, program: Pid) -> bool {
    match info.si_signo {
        SIGCHLD => false,
        // What the program sends to its parent or its group must not come back to it.
        // SAFETY: a signal that a process has sent has a sender.
        _ if info.si_code <= 0 => program.as_raw_pid() != unsafe { info.si_pid() },
        signal if FROM_TERMINAL.contains(&signal) => {
            // SAFETY: the calls take no pointers. In a container both may give zero.
            unsafe { libc::getpgid(program.as_raw_pid()) != libc::getpgrp() }
        }
        _ => true,
    }
}

fn unblock_all() {
    // SAFETY: a zeroed set is the empty one.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut()) };
}
