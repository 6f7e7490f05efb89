//! Makes a running thread of this process copy its own registers and stack, where perf is refused.
//!
//! A timer on the thread's CPU clock sends it SIGURG. Since 5.10 on x86-64 and 5.16 on Arm, Linux raises
//! the signal of such a timer only on the way back to user mode, so it interrupts no system call. The
//! handler is installed only while a snapshot is due, and the signal is ignored by default.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use crate::sys;

/// The signal that a thread must not block if it is to give a snapshot.
pub const SIGNAL: c_int = libc::SIGURG;
/// CPU timers fire at a tick, and ticks are at most 10 ms apart.
pub(crate) const PATIENCE: Duration = Duration::from_millis(11);
const STACK_WORDS: usize = 4000;
/// The smallest that a page can be.
const PAGE: usize = 4096;
/// Of a deeper stack only the last page is copied.
const MAX_DEPTH_BYTES: usize = 1 << 20;
const HAS_LINK_REGISTER: bool = cfg!(target_arch = "aarch64");
const IDLE: u32 = 0;
const WRITING: u32 = u32::MAX - 1;
const DONE: u32 = u32::MAX;

/// The registers and the innermost stack of a thread.
pub struct Snapshot {
    /// When it was taken.
    pub ns: u64,
    /// The instruction pointer.
    pub pc: u64,
    /// The stack pointer.
    pub sp: u64,
    /// The frame pointer's register, which may hold anything.
    pub bp: Option<u64>,
    /// The link register, if the processor has one.
    pub lr: Option<u64>,
    /// The words from `sp` upwards.
    pub stack: Vec<u64>,
}

/// Where a snapshot is asked for and left.
#[repr(C)]
pub(crate) struct Mailbox {
    /// Whether a thread of the process answers `request`.
    pub is_served: AtomicU32,
    /// The thread that the engine asks for. Zero once it has been answered.
    pub request: AtomicU32,
    /// [`IDLE`], the id of the awaited thread, [`WRITING`] or [`DONE`].
    state: AtomicU32,
    words: AtomicU32,
    ns: AtomicU64,
    registers: [AtomicU64; 3 + HAS_LINK_REGISTER as usize],
    stack: [AtomicU64; STACK_WORDS],
}

/// The mailbox of the handler. It is never unmapped.
static TARGET: AtomicPtr<Mailbox> = AtomicPtr::new(ptr::null_mut());

impl Mailbox {
    /// For an engine in the traced process.
    pub fn own() -> &'static Self {
        // SAFETY: zeros are valid atomics.
        static OWN: Mailbox = unsafe { mem::zeroed() };
        &OWN
    }

    /// Waits for a snapshot of a thread of this process, unless the program uses the signal.
    pub fn fill(&'static self, tid: u32) {
        let is_free = |state| matches!(state, IDLE | DONE).then_some(tid);
        if self.state.fetch_update(Acquire, Acquire, is_free).is_err() {
            return;
        }
        TARGET.store(ptr::from_ref(self).cast_mut(), Release);
        with_handler(|| with_timer(tid, || wait_while(&self.state, PATIENCE, |it| it != DONE)));
        let _ = self.state.compare_exchange(tid, IDLE, Relaxed, Relaxed);
    }

    /// The last snapshot, if it is whole and was taken after `since_ns`.
    pub fn read(&self, since_ns: u64) -> Option<Snapshot> {
        (self.state.load(Acquire) == DONE).then_some(())?;
        let [pc, sp, bp, lr] =
            std::array::from_fn(|index| Some(self.registers.get(index)?.load(Relaxed)));
        let stack = self.stack.iter().take(self.words.load(Relaxed) as usize);
        let stack = stack.map(|word| word.load(Relaxed)).collect();
        let ns = self.ns.load(Relaxed);
        (ns >= since_ns).then_some(Snapshot { ns, pc: pc?, sp: sp?, bp, lr, stack })
    }
}

/// Whether the signal of a CPU timer leaves system calls alone.
pub(crate) fn is_supported() -> bool {
    // SAFETY: zeros are a valid `utsname`, whose strings the call ends with NUL.
    let release = unsafe {
        let mut name: libc::utsname = mem::zeroed();
        libc::uname(&mut name);
        CStr::from_ptr(name.release.as_ptr()).to_string_lossy().into_owned()
    };
    let mut numbers = release.split(['.', '-']).map(|part| part.parse().unwrap_or(0u32));
    let since = match std::env::consts::ARCH {
        "x86_64" => (Some(5), Some(10)),
        "aarch64" => (Some(5), Some(16)),
        _ => return false,
    };
    (numbers.next(), numbers.next()) >= since
}

fn with_handler(work: impl FnOnce()) {
    let ours = on_signal as *const () as usize;
    let swap = |new: Option<&libc::sigaction>| {
        // SAFETY: zeros are a valid action, and `new` is ours, the default or the program's own.
        unsafe {
            let mut old: libc::sigaction = mem::zeroed();
            libc::sigaction(SIGNAL, new.map_or(ptr::null(), ptr::from_ref), &mut old);
            old
        }
    };
    // A child that was forked during a snapshot has our handler.
    let is_unused = |action: &libc::sigaction| [libc::SIG_DFL, ours].contains(&action.sa_sigaction);
    let mut action = swap(None);
    if !is_unused(&action) {
        return;
    }
    let default = libc::sigaction { sa_sigaction: libc::SIG_DFL, ..action };
    action.sa_sigaction = ours;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
    // SAFETY: the pointer is to a live set.
    unsafe { libc::sigfillset(&mut action.sa_mask) };
    // If the program installs a handler meanwhile, that one stays.
    let mut displaced = swap(Some(&action));
    if is_unused(&displaced) {
        work();
        if !is_unused(&swap(None)) {
            return;
        }
        // This also discards the signal if it is pending.
        displaced = swap(Some(&default));
    }
    if !is_unused(&displaced) {
        swap(Some(&displaced));
    }
}

fn with_timer(tid: u32, work: impl FnOnce()) {
    // The kernel's encoding of a thread's CPU clock. It refuses threads of other processes.
    let clock = (!tid << 3 | 6) as libc::clockid_t;
    // SAFETY: zeros are valid for these structs, and the timer is deleted once, after its last use.
    unsafe {
        let (mut event, mut timer): (libc::sigevent, _) = mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, SIGNAL);
        event.sigev_notify_thread_id = tid as c_int;
        if libc::timer_create(clock, &mut event, &mut timer) != 0 {
            return;
        }
        // Relative, because a time that has passed would send the signal from here, at once.
        let mut when: libc::itimerspec = mem::zeroed();
        when.it_value.tv_nsec = 1;
        if libc::timer_settime(timer, 0, &when, ptr::null_mut()) == 0 {
            work();
        }
        libc::timer_delete(timer);
    }
}

extern "C" fn on_signal(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the pointer is null, or came from a `'static` reference.
    let Some(mailbox) = (unsafe { TARGET.load(Acquire).as_ref() }) else { return };
    if mailbox.state.compare_exchange(sys::thread_id(), WRITING, Acquire, Relaxed).is_err() {
        return;
    }
    sys::keeping_errno(|| {
        // SAFETY: the kernel passes the interrupted context.
        let registers = unsafe { registers(context) };
        let sp = registers[1] as usize;
        let words = (stack_bytes(sp) / 8).min(STACK_WORDS);
        for (index, word) in mailbox.stack.iter().take(words).enumerate() {
            // SAFETY: the word is aligned and on this thread's stack, which cannot go away.
            word.store(unsafe { (sp as *const u64).add(index).read_volatile() }, Relaxed);
        }
        mailbox.registers.iter().zip(registers).for_each(|(to, from)| to.store(from, Relaxed));
        mailbox.words.store(words as u32, Relaxed);
        mailbox.ns.store(sys::monotonic_ns(), Relaxed);
        mailbox.state.store(DONE, Release);
        wake(&mailbox.state);
    });
}

#[cfg(target_arch = "x86_64")]
unsafe fn registers(context: *mut c_void) -> [u64; 3] {
    // SAFETY: the caller passes a signal's context.
    let all = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(|index| all[index as usize] as u64)
}

#[cfg(target_arch = "aarch64")]
unsafe fn registers(context: *mut c_void) -> [u64; 4] {
    // SAFETY: the caller passes a signal's context.
    let all = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext };
    [all.pc, all.sp, all.regs[29], all.regs[30]]
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
unsafe fn registers(_: *mut c_void) -> [u64; 3] {
    [0; 3]
}

/// How much above `sp` is surely this thread's stack. Another thread could unmap anything else.
fn stack_bytes(sp: usize) -> usize {
    if !sp.is_multiple_of(8) || !is_readable(sp) {
        return 0;
    }
    // A thread's descriptor tops its stack, and the auxiliary data tops that of the main thread.
    // SAFETY: both calls only read the C library's own memory.
    let tops =
        unsafe { [libc::pthread_self() as usize, libc::getauxval(libc::AT_RANDOM) as usize] };
    let next_page = (sp | (PAGE - 1)) + 1;
    // From the stack of a coroutine, a guard page is in the way.
    let is_own = |top: &usize| {
        top.wrapping_sub(sp) <= MAX_DEPTH_BYTES && (next_page..*top).step_by(PAGE).all(is_readable)
    };
    tops.into_iter().find(is_own).unwrap_or(next_page) - sp
}

/// The kernel reads the new mask before it rejects the operation. No seccomp filter forbids this.
fn is_readable(address: usize) -> bool {
    // SAFETY: with an invalid operation the call changes nothing.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1, address, 0usize, 8usize) };
    address != 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}

/// Sleeps while `holds` is true of `word`, which another process may share, but at most for `limit`.
pub(crate) fn wait_while(word: &AtomicU32, limit: Duration, holds: impl Fn(u32) -> bool) {
    let start = Instant::now();
    loop {
        let value = word.load(Acquire);
        let Some(left) = limit.checked_sub(start.elapsed()).filter(|_| holds(value)) else {
            return;
        };
        let left =
            libc::timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos() as _ };
        // SAFETY: both pointers are live.
        unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, value, &left) };
    }
}

pub(crate) fn wake(word: &AtomicU32) {
    // SAFETY: the pointer is live.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, c_int::MAX) };
}
