//! What the threads do. The tests find lines by the comments at their ends.

use std::hint::black_box;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

/// Ends [`spin`].
pub static STOP: AtomicBool = AtomicBool::new(false);

pub fn start(body: impl FnOnce() + Send + 'static) -> u32 {
    let (sender, tid) = mpsc::channel();
    thread::spawn(move || {
        sender.send(kernspan_probe::os::thread_id()).unwrap();
        black_box(body)(); // starts
        black_box(());
    });
    tid.recv().unwrap()
}

#[inline(never)]
pub fn sleep() {
    loop {
        inlined(); // inlines
    }
}

#[inline(always)]
fn inlined() {
    thread::sleep(Duration::from_secs(600)); // sleeps
}

/// The C library's function for this has no frame.
#[inline(never)]
pub fn wait() {
    let (word, forever) = (0u32, ptr::null::<libc::timespec>());
    loop {
        // SAFETY: the word is live.
        unsafe { libc::syscall(libc::SYS_futex, &word, libc::FUTEX_WAIT, 0, forever) };
    }
}

#[inline(never)]
pub fn stand_by() {
    wait(); // waits
    black_box(());
}

#[inline(never)]
pub fn spin() {
    while !STOP.load(Relaxed) {
        compute(black_box(1_000_000)); // spins
    }
}

#[inline(never)]
pub fn read_clock() {
    loop {
        black_box(Instant::now()); // reads
    }
}

#[inline(never)]
fn compute(rounds: u64) {
    black_box((0..rounds).fold(0u64, |sum, it| black_box(sum ^ it)));
}

/// Ends the process if a call is interrupted or cut short, or `errno` changes.
pub fn calls() {
    let check = |name, result: isize, expected| {
        if result != expected {
            eprintln!("{name} gave {result}: {}", io::Error::last_os_error());
            std::process::exit(1);
        }
    };
    let (mut reader, writer) = io::pipe().unwrap();
    let (block, mut sink) = (vec![0u8; 256 << 10], vec![0; 64 << 10]);
    thread::spawn(move || while reader.read(&mut sink).is_ok() {});
    let nap = libc::timespec { tv_sec: 0, tv_nsec: 1000 };
    // SAFETY: each pointer is to a live value of the stated size, or null where that is allowed.
    unsafe {
        let (epoll, mut event) = (libc::epoll_create1(0), std::mem::zeroed());
        for round in 0.. {
            *libc::__errno_location() = 77;
            compute(5000);
            check("errno", *libc::__errno_location() as isize, 77);
            let ms = |turn| i32::from(round % 32 == turn);
            check("epoll_wait", libc::epoll_wait(epoll, &mut event, 1, ms(0)) as isize, 0);
            check("poll", libc::poll(ptr::null_mut(), 0, ms(16)) as isize, 0);
            check("nanosleep", libc::nanosleep(&nap, ptr::null_mut()) as isize, 0);
            let written = libc::write(writer.as_raw_fd(), block.as_ptr().cast(), block.len());
            check("write", written, block.len() as isize);
        }
    }
}
