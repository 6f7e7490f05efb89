//! Gives the terminal to a program that makes a process group of its own.
//!
//! As a shell's job, the program would lead the foreground group, and that call would change nothing.
//! Under the launcher it puts the program in the background.

#![expect(unsafe_code, reason = "rustix takes the group 0 of a container for impossible")]

use std::fs::File;

use rustix::process::{Pid, Signal, getpid, kill_process_group};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

fn group_of(pid: u32) -> u32 {
    // SAFETY: the call takes no pointers.
    unsafe { libc::getpgid(pid as libc::pid_t) as u32 }
}

fn leads_a_group(pid: Pid) -> bool {
    let pid = pid.as_raw_pid() as u32;
    group_of(pid) == pid
}

fn terminal() -> Option<File> {
    File::open("/dev/tty").ok()
}

/// Whether we lead a process group, and have a terminal.
pub fn leads_a_job() -> bool {
    leads_a_group(getpid()) && terminal().is_some()
}

/// Whether the program has made a group that stands for ours.
pub fn leads_in_our_place(program: Pid) -> bool {
    leads_a_group(getpid()) && leads_a_group(program)
}

pub fn others_in_our_group() -> usize {
    let us = std::process::id();
    crate::program::all_processes().filter(|pid| *pid != us && group_of(*pid) == us).count()
}

/// Also continues what has stopped for lack of the terminal. Returns false if it is not ours to give.
pub fn hand_over(program: Pid) -> bool {
    let is_handed = |it: File| tcgetpgrp(&it) == Ok(getpid()) && tcsetpgrp(&it, program).is_ok();
    leads_in_our_place(program)
        && terminal().is_some_and(is_handed)
        && kill_process_group(program, Signal::CONT).is_ok()
}
