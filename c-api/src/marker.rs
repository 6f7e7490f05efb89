//! What a `kernspan_marker` holds.

use std::ffi::{c_int, c_void};
use std::mem::{self, ManuallyDrop};
use std::sync::atomic::{AtomicBool, Ordering};

use kernspan::__private as sdk;
use kernspan::{Domain, Entered, Member, Span, SpanContext, Task, TimedTask};
use kernspan_probe::stream_timer::StreamTimer;
use kernspan_probe::writer::{self, Annotation, SiteThread};
use kernspan_probe::{self as probe, warn};

use crate::arguments::Text;

/// `kernspan_marker`. The header relies on a first word of zero for an empty one.
#[repr(u64)]
#[derive(Default)]
pub enum Marker {
    #[default]
    Empty = 0,
    Task(OnThread<Task>),
    Entered(OnThread<Entered<'static>>),
    Span(Span),
    Member(Member),
    Timed(OnThread<TimedTask>),
    /// It would be timed, but is not recorded.
    Untimed(StreamTimer),
}

const _: () = assert!(size_of::<Marker>() <= 32 * 8 && align_of::<Marker>() <= 8);

impl Marker {
    /// The usual task's fast path. It cannot panic or change `errno`.
    #[inline(always)]
    pub(crate) fn try_begin_task(domain: &Domain, name: Text) -> Option<Self> {
        Some(Self::Task(OnThread::new(sdk::try_begin_task(domain, name.known_id()?)?)))
    }

    /// The same for its end. On true, it must be forgotten. Another thread's task is not among this one's.
    #[inline(always)]
    pub(crate) fn try_end_task(&self) -> bool {
        matches!(self, Self::Task(task) if writer::try_end_deferred(SiteThread::current(), sdk::token(&task.value)))
    }

    #[inline]
    pub(crate) fn begin(
        kind: c_int,
        domain: &Domain,
        name: Text,
        parent: Option<&probe::SpanContext>,
    ) -> Self {
        const SPAN: c_int = 1;
        const HANDOFF: c_int = 2;
        let is_on = || sdk::is_wanted(domain);
        match kind {
            SPAN if is_on() => Self::Span(sdk::begin_span(domain, name.name(), &[], parent)),
            SPAN => Self::Span(sdk::skip_span(parent)),
            HANDOFF if is_on() => Self::Span(sdk::begin_handoff(domain, name.name(), &[], parent)),
            HANDOFF => Self::Span(sdk::skip_handoff(parent)),
            _ => Self::Task(OnThread::new(begin_task(domain, name, parent))),
        }
    }

    pub(crate) fn begin_batch(domain: &Domain, name: Text, members: &[Option<&Self>]) -> Self {
        let members = members.iter().filter_map(|marker| match marker {
            Some(Self::Member(member)) => Some(member),
            _ => None,
        });
        let begin = || begin_task(domain, name, Some(&probe::SpanContext::NONE));
        Self::Task(OnThread::new(sdk::begin_step(members, begin)))
    }

    /// # Safety
    ///
    /// As for [`Task::on_cuda_stream`].
    pub(crate) unsafe fn time_on(&mut self, stream: *mut c_void) {
        if matches!(self, Self::Empty) {
            // SAFETY: the caller vouches for the stream.
            let timer = unsafe { StreamTimer::begin(stream.addr(), false) };
            *self = timer.map_or(Self::Empty, Self::Untimed);
        } else if matches!(self, Self::Task(task) if task.get().is_some())
            && let Self::Task(task) = mem::take(self)
        {
            // SAFETY: nothing else has the task, which is this thread's. The caller vouches for the stream.
            let timed = unsafe {
                ManuallyDrop::take(&mut ManuallyDrop::new(task).value).on_cuda_stream(stream)
            };
            *self = Self::Timed(OnThread::new(timed));
        }
    }

    fn task(&self) -> Option<&Task> {
        match self {
            Self::Task(task) => task.get(),
            Self::Timed(task) => task.get().map(|it| &**it),
            _ => None,
        }
    }

    pub(crate) fn enter(&self) -> Self {
        let Self::Span(span) = self else { return Self::enter_context(self.context()) };
        // SAFETY: the guard holds nothing of the span. Its lifetime only guides Rust's users.
        let entered = unsafe { mem::transmute::<Entered<'_>, Entered<'static>>(span.enter()) };
        Self::Entered(OnThread::new(entered))
    }

    pub(crate) fn enter_context(context: Option<SpanContext>) -> Self {
        context.map_or(Self::Empty, |context| Self::Entered(OnThread::new(context.enter())))
    }

    pub(crate) fn context(&self) -> Option<SpanContext> {
        match self {
            Self::Task(_) | Self::Timed(_) => self.task()?.context(),
            Self::Span(span) => span.context(),
            Self::Member(member) => sdk::context_from(sdk::parent_context(member)),
            Self::Empty | Self::Entered(_) | Self::Untimed(_) => None,
        }
    }

    pub(crate) fn annotate(&self, annotation: Annotation<'_>) {
        match self {
            Self::Span(span) => sdk::annotate_span(span, annotation),
            _ => self.task().into_iter().for_each(|it| sdk::annotate_task(it, annotation)),
        }
    }
}

#[inline(always)]
fn begin_task(domain: &Domain, name: Text, parent: Option<&probe::SpanContext>) -> Task {
    match sdk::is_wanted(domain) {
        true => sdk::begin_task(domain, name.name(), &[], parent),
        false => sdk::skip_task(parent),
    }
}

/// A value that is not `Send`, which C does not know. On another thread it would change or end
/// whichever marker has its place there.
pub struct OnThread<T> {
    value: ManuallyDrop<T>,
    thread: libc::pthread_t,
}

#[inline(always)]
fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no conditions.
    unsafe { libc::pthread_self() }
}

impl<T> OnThread<T> {
    #[inline(always)]
    fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), thread: this_thread() }
    }

    #[inline(always)]
    fn get(&self) -> Option<&T> {
        #[cold]
        fn complain() {
            static HAS_COMPLAINED: AtomicBool = AtomicBool::new(false);
            if !HAS_COMPLAINED.swap(true, Ordering::Relaxed) {
                warn(
                    "a task or an entered span was used on another thread, which is ignored, so it \
                     stays current where it began; work that moves needs a KERNSPAN_SPAN",
                );
            }
        }
        if self.thread != this_thread() {
            complain();
            return None;
        }
        Some(&self.value)
    }
}

impl<T> Drop for OnThread<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.get().is_some() {
            // SAFETY: nothing uses it after this.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}
