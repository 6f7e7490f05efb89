//! Passes the launcher's signals on to the program.

use std::io;
use std::process::{Child, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

const FORWARDED: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

pub struct Forwarder(SignalsInfo<WithRawSiginfo>);

impl Forwarder {
    /// Call it before the program starts, so that no signal is missed.
    pub fn install() -> io::Result<Self> {
        // A handler would undo the ignoring, by `nohup` for one, that the program is to inherit.
        let ignored = ignored_signals();
        let handled = FORWARDED.into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0);
        SignalsInfo::new(handled.chain([SIGCHLD])).map(Self)
    }

    pub fn forward_until_exit(mut self, child: &mut Child) -> io::Result<ExitStatus> {
        loop {
            // The child is reaped only here, so its id cannot be another process's below.
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            for info in self.0.wait() {
                // Ctrl-C and Ctrl-\ come from the kernel, which sends them to the program too.
                let from_keyboard = info.si_code > 0 && [SIGINT, SIGQUIT].contains(&info.si_signo);
                let signal = Signal::from_named_raw(info.si_signo);
                if let Some(signal) = signal.filter(|_| info.si_signo != SIGCHLD && !from_keyboard)
                {
                    let _ = kill_process(Pid::from_child(child), signal);
                }
            }
        }
    }
}

/// A bit for each signal, from 1 up.
fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}
