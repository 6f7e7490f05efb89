//! Flushes a session before an exit that runs no exit handlers: a fatal signal, or `_exit`.
//!
//! A signal whose default action would kill the program gets a handler. That wakes a thread of ours
//! to shut the session down, and then lets the signal kill the program after all.
//!
//! The program must not notice. Many runtimes also restore the default action and raise the signal
//! again. So `sigaction` and `signal` are patched: they report our handler as the default action,
//! and install it when the program asks for the default.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};
use std::time::Duration;
use std::{io, mem, ptr};

use libc::{SIG_DFL, SIGALRM, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use super::environment;
use super::got_patch::{self, Patch};
use crate::setting;
use crate::sys::{self, monotonic_ns};

const VARIABLE: &str = "KERNSPAN_SAVE_AT_EXIT";
/// The signals that ask a program to end. After one that reports a crash, no code can be trusted to
/// run.
const SIGNALS: [c_int; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGPIPE];
/// How long a handler waits before it suspects that its thread holds a lock which the saving needs.
const LOCK_SUSPECTED_NS: u64 = 100_000_000;
/// How long that thread then runs before it is interrupted again.
const STEP_NS: i64 = 20_000;

/// The process whose session is watched, or zero. Children of `fork` and `vfork` are not it.
static WATCHED: AtomicU32 = AtomicU32::new(0);
static TIMEOUT_NS: AtomicU64 = AtomicU64::new(0);
/// When the program stops waiting for the saving, or zero until it is leaving.
static DEADLINE_NS: AtomicU64 = AtomicU64::new(0);
/// The signal that the program is dying by, or zero.
static FATAL: AtomicI32 = AtomicI32::new(0);
/// A futex, whose change wakes the thread that saves.
static WAKE: AtomicU32 = AtomicU32::new(0);

type Sigaction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
type Signal = unsafe extern "C" fn(c_int, libc::sighandler_t) -> libc::sighandler_t;
type Raise = unsafe extern "C" fn(c_int) -> c_int;
type OfTwo = unsafe extern "C" fn(c_int, c_int) -> c_int;
type Exit = unsafe extern "C" fn(c_int) -> !;

/// The C library's functions. Our own calls of them are patched too.
struct Originals {
    sigaction: Sigaction,
    signal: Signal,
    raise: Raise,
    kill: OfTwo,
    daemon: OfTwo,
    exit: Exit,
    quick_exit: Exit,
}

fn originals() -> &'static Originals {
    unsafe extern "C" {
        fn quick_exit(status: c_int) -> !;
    }
    static ORIGINALS: OnceLock<Originals> = OnceLock::new();
    ORIGINALS.get_or_init(|| Originals {
        sigaction: libc::sigaction,
        signal: libc::signal,
        raise: libc::raise,
        kill: libc::kill,
        daemon: libc::daemon,
        exit: libc::_exit,
        quick_exit,
    })
}

/// Has `save` run on a thread of its own before such an exit, which waits for `patience` at most.
/// `save` must call [`finish`].
pub fn watch(save: fn(), patience: Duration) -> io::Result<()> {
    if environment::read(VARIABLE, setting::flag) == Some(false) {
        return Ok(());
    }
    let Originals { sigaction, signal, raise, kill, daemon, exit, quick_exit } = *originals();
    TIMEOUT_NS.store(patience.as_nanos() as u64, SeqCst);
    DEADLINE_NS.store(0, SeqCst);
    FATAL.store(0, SeqCst);
    let asleep = WAKE.load(SeqCst);
    sys::spawn("kernspan-exit", move || {
        while WAKE.load(SeqCst) == asleep {
            futex(libc::FUTEX_WAIT, asleep);
        }
        if DEADLINE_NS.load(SeqCst) != 0 {
            save();
        }
    })?;
    WATCHED.store(std::process::id(), SeqCst);
    let patches = [
        (c"sigaction", sigaction as usize, patched_sigaction as Sigaction as usize),
        (c"signal", signal as usize, patched_signal as Signal as usize),
        (c"raise", raise as usize, patched_raise as Raise as usize),
        (c"kill", kill as usize, patched_kill as OfTwo as usize),
        (c"daemon", daemon as usize, patched_daemon as OfTwo as usize),
        (c"_exit", exit as usize, patched_exit as Exit as usize),
        (c"_Exit", exit as usize, patched_exit as Exit as usize),
        (c"quick_exit", quick_exit as usize, patched_quick_exit as Exit as usize),
    ];
    let patches = patches.map(|(name, from, to)| Patch { name: Some(name), from, to });
    // SAFETY: each has the type of its original and ends in it. The election has pinned this code.
    unsafe {
        got_patch::patch_definitions(&patches);
        got_patch::patch_callers(&patches, |_| true);
    }
    SIGNALS.into_iter().for_each(take_over_default);
    Ok(())
}

/// Runs the session's shutdown, and ends the watch. If a fatal signal has come, it never returns.
pub fn finish<R>(shutdown: impl FnOnce() -> R) -> R {
    if !is_watched() {
        return shutdown();
    }
    let ours = || SIGNALS.into_iter().filter(|signal| handler_of(*signal) == our_handler());
    // A handler on this thread would wait for the very shutdown that it has interrupted.
    let mask = change_mask(libc::SIG_BLOCK, &signal_set(ours()));
    let result = shutdown();
    ours().for_each(restore_default);
    die_if_signalled();
    WATCHED.store(0, SeqCst);
    wake_saver();
    change_mask(libc::SIG_SETMASK, &mask);
    result
}

fn is_watched() -> bool {
    WATCHED.load(SeqCst) == std::process::id()
}

/// Whether our handler stands for the default action of `signal`. The first process of a container
/// does not die by that action.
fn replaces_default(signal: c_int) -> bool {
    SIGNALS.contains(&signal) && is_watched() && std::process::id() != 1
}

fn take_over_default(signal: c_int) {
    if replaces_default(signal) && handler_of(signal) == SIG_DFL {
        set_action(signal, &our_action());
    }
}

fn futex(operation: c_int, value: u32) {
    let (operation, no_timeout) = (operation | libc::FUTEX_PRIVATE_FLAG, ptr::null::<c_void>());
    // SAFETY: the word is a static.
    unsafe { libc::syscall(libc::SYS_futex, WAKE.as_ptr(), operation, value, no_timeout) };
}

fn wake_saver() {
    WAKE.fetch_add(1, SeqCst);
    futex(libc::FUTEX_WAKE, i32::MAX as u32);
}

/// Starts the saving and waits for it. Returns false if `until_ns` comes before its end or deadline.
fn wait_for_saving(until_ns: u64) -> bool {
    if !is_watched() {
        return true;
    }
    let deadline = monotonic_ns().saturating_add(TIMEOUT_NS.load(SeqCst));
    if DEADLINE_NS.compare_exchange(0, deadline, SeqCst, SeqCst).is_ok() {
        wake_saver();
    }
    while is_watched() && monotonic_ns() < DEADLINE_NS.load(SeqCst) {
        if monotonic_ns() >= until_ns {
            return false;
        }
        std::thread::sleep(Duration::from_micros(500));
    }
    true
}

fn die_if_signalled() {
    match FATAL.load(SeqCst) {
        0 => {}
        signal => die_by(signal),
    }
}

/// Returns only if the signal is not fatal after all.
pub fn die_by(signal: c_int) {
    restore_default(signal);
    change_mask(libc::SIG_UNBLOCK, &signal_set([signal]));
    // SAFETY: the call takes no pointers.
    unsafe { (originals().raise)(signal) };
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // Code that makes its own system calls has seen this handler, and calls it from its own.
    if ![our_handler(), SIG_DFL].contains(&handler_of(signal)) {
        return;
    }
    sys::keeping_errno(|| {
        if is_watched() {
            let _ = FATAL.compare_exchange(0, signal, SeqCst, SeqCst);
        }
        // The thread may be inside `malloc`. Letting it run on briefly looks like a signal that
        // came later, unless it raised the signal itself or the signal has interrupted a system
        // call.
        // SAFETY: the kernel passes a description of the signal, and the thread's registers.
        let may_step = unsafe { !is_self_raised(info) && !has_failed_call(context) };
        let has_ended = may_step && wait_for_saving(monotonic_ns() + LOCK_SUSPECTED_NS);
        if has_ended || !may_step || !raise_again_soon(signal) {
            wait_for_saving(u64::MAX);
            die_by(signal);
        }
    });
}

unsafe fn is_self_raised(info: *mut libc::siginfo_t) -> bool {
    // SAFETY: the caller passes null or the kernel's, where these codes come with a sender.
    unsafe {
        info.as_ref().is_none_or(|info| {
            [libc::SI_USER, libc::SI_TKILL].contains(&info.si_code)
                && info.si_pid() as u32 == std::process::id()
        })
    }
}

unsafe fn has_failed_call(context: *mut c_void) -> bool {
    // SAFETY: the caller passes null or the kernel's.
    let context = unsafe { context.cast::<libc::ucontext_t>().as_ref() };
    #[cfg(target_arch = "x86_64")]
    let result = context.map(|it| it.uc_mcontext.gregs[libc::REG_RAX as usize]);
    #[cfg(target_arch = "aarch64")]
    let result = context.map(|it| it.uc_mcontext.regs[0] as i64);
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let result = context.and(None::<i64>);
    result.is_none_or(|result| result == -i64::from(libc::EINTR))
}

/// Has a timer send the signal to this thread again. The C library's function may allocate.
fn raise_again_soon(signal: c_int) -> bool {
    let mut timer: c_int = 0;
    // SAFETY: zero is valid for all their fields, and the pointers are null or to live locals.
    unsafe {
        let (mut event, mut time): (libc::sigevent, libc::itimerspec) = mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
        (event.sigev_notify_thread_id, time.it_value.tv_nsec) =
            (sys::thread_id() as c_int, STEP_NS);
        libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &event, &mut timer) == 0
            && libc::syscall(libc::SYS_timer_settime, timer, 0, &time, ptr::null::<c_void>()) == 0
    }
}

fn our_handler() -> libc::sighandler_t {
    on_signal as *const () as usize
}

fn default_action() -> libc::sigaction {
    // SAFETY: zero is valid for all its fields, and is `SIG_DFL`.
    unsafe { mem::zeroed() }
}

fn our_action() -> libc::sigaction {
    let mut action = default_action();
    action.sa_sigaction = our_handler();
    action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
    // SAFETY: the pointer is to a live local.
    unsafe { libc::sigfillset(&mut action.sa_mask) };
    action
}

/// Returns the handler from before. A null `action` changes nothing.
fn set_action(signal: c_int, action: *const libc::sigaction) -> libc::sighandler_t {
    let mut before = default_action();
    // SAFETY: callers pass null or a live action.
    unsafe { (originals().sigaction)(signal, action, &mut before) };
    before.sa_sigaction
}

fn handler_of(signal: c_int) -> libc::sighandler_t {
    set_action(signal, ptr::null())
}

fn restore_default(signal: c_int) {
    set_action(signal, &default_action());
}

fn signal_set(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    let mut set = default_action().sa_mask;
    // SAFETY: the pointer is to a live local.
    signals.into_iter().for_each(|signal| _ = unsafe { libc::sigaddset(&mut set, signal) });
    set
}

/// Returns this thread's mask from before.
fn change_mask(how: c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut before = signal_set([]);
    // SAFETY: the pointers are to live sets.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}

unsafe extern "C" fn patched_sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the C library would read and write through the same pointers.
    unsafe {
        let is_default = new.as_ref().is_some_and(|new| new.sa_sigaction == SIG_DFL);
        let ours = (is_default && replaces_default(signal)).then(our_action);
        let result = (originals().sigaction)(signal, ours.as_ref().map_or(new, ptr::from_ref), old);
        if result == 0 && !old.is_null() && (*old).sa_sigaction == our_handler() {
            *old = default_action();
        }
        result
    }
}

unsafe extern "C" fn patched_signal(signal: c_int, new: libc::sighandler_t) -> libc::sighandler_t {
    let old = if new == SIG_DFL && replaces_default(signal) {
        set_action(signal, &our_action())
    } else {
        // SAFETY: the caller's arguments are passed on.
        unsafe { (originals().signal)(signal, new) }
    };
    if old == our_handler() { SIG_DFL } else { old }
}

/// With `SA_RESETHAND`, the kernel has restored the default action behind our back.
unsafe extern "C" fn patched_raise(signal: c_int) -> c_int {
    take_over_default(signal);
    // SAFETY: the caller's argument is passed on.
    unsafe { (originals().raise)(signal) }
}

unsafe extern "C" fn patched_kill(process: c_int, signal: c_int) -> c_int {
    take_over_default(signal);
    // SAFETY: the caller's arguments are passed on.
    unsafe { (originals().kill)(process, signal) }
}

/// This process ends inside it, by a call that no patch sees.
unsafe extern "C" fn patched_daemon(keeps_folder: c_int, keeps_streams: c_int) -> c_int {
    wait_for_saving(u64::MAX);
    // SAFETY: the caller's arguments are passed on.
    unsafe { (originals().daemon)(keeps_folder, keeps_streams) }
}

unsafe extern "C" fn patched_exit(status: c_int) -> ! {
    wait_for_saving(u64::MAX);
    // SAFETY: the program has asked for it.
    unsafe { (originals().exit)(status) }
}

unsafe extern "C" fn patched_quick_exit(status: c_int) -> ! {
    wait_for_saving(u64::MAX);
    // SAFETY: the program has asked for it.
    unsafe { (originals().quick_exit)(status) }
}
