//! Keeps a thread's stack in the probe in step with Python's contexts.
//!
//! The stack decides the parent of each kernel, so it must show the asyncio task that is running.
//! Writing a context variable costs more than all the rest of a task. So the innermost task is
//! kept here, and is *published* to the variable only where the context is left or copied.

mod view;

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};

use kernspan::__private as sdk;
use kernspan_probe::SpanContext;
use pyo3::prelude::*;

use crate::call::with_pyo3;
use crate::chain::{self, RunningContext, address};
use crate::task::{Link, TaskRef, Visibility};
use crate::{contexts, generators, thread_end, variables};
pub use view::ThreadView;

/// For schedulers that we have no hooks in.
pub static PUBLISHES_ALWAYS: AtomicBool = AtomicBool::new(false);

/// The tasks of one context.
#[derive(Clone, Default)]
pub struct ContextState {
    /// Its innermost task.
    pub current: Link,
    /// What its variable holds.
    pub stored: Link,
}

impl PartialEq for ContextState {
    fn eq(&self, other: &Self) -> bool {
        [&self.current, &self.stored].map(address) == [&other.current, &other.stored].map(address)
    }
}

/// What markers and kernels are to be children of.
pub enum Target {
    Nobody,
    Task(TaskRef),
    OpenTelemetry(SpanContext),
}

impl Target {
    #[inline(always)]
    fn key(&self) -> u64 {
        match self {
            Self::Nobody => 0,
            Self::Task(task) => task.address() as u64,
            Self::OpenTelemetry(context) => context.span,
        }
    }

    pub fn context(&self) -> Option<SpanContext> {
        match self {
            Self::Nobody => None,
            Self::Task(task) => task.context(),
            Self::OpenTelemetry(context) => Some(*context),
        }
    }

    fn enter(&self) -> Option<kernspan::Entered<'static>> {
        let own = if let Self::Task(task) = self { task.enter_untied() } else { None };
        own.or_else(|| Some(sdk::context_from(self.context()?)?.enter()))
    }
}

/// One of our frames on the probe's stack, where those of ITT and NVTX may lie between them.
struct Frame {
    /// That of its [`Target`].
    key: u64,
    task: Link,
    hold: FrameGuard,
}

enum FrameGuard {
    /// The task began here. If that was in a context that we did not see entered, this also has
    /// the place to go back to.
    Begun(kernspan::Task, Option<Box<ContextState>>),
    Entered {
        _guard: Option<kernspan::Entered<'static>>,
    },
}

/// One callback of an event loop.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Hooked,
    /// It began before the hooks were installed, so we will not see it end.
    Unhooked,
}

/// No Python code may run while this is borrowed, since that code may use markers.
#[derive(Default)]
pub struct Thread {
    frames: Vec<Frame>,
    place: ContextState,
    /// In a pool's job: its parent, and what copies of its submitter's context hold.
    job: Option<ContextState>,
    running: RunningContext,
    step: Option<Step>,
    /// Whether we will hear of the thread's end.
    is_watched: bool,
    opentelemetry_context: Option<Py<PyAny>>,
    opentelemetry_span: Option<SpanContext>,
}

impl Drop for Thread {
    /// The GIL is gone by now. There is something to leak only if a task was left open, and the
    /// probe marks that one as unfinished.
    fn drop(&mut self) {
        self.frames.drain(..).for_each(std::mem::forget);
        std::mem::forget((std::mem::take(&mut self.place), self.job.take()));
    }
}

impl Thread {
    #[inline(always)]
    fn has_seen(&self, theirs: &Option<Bound<'_, PyAny>>) -> bool {
        self.opentelemetry_context.as_ref().map(Py::as_ptr) == theirs.as_ref().map(Bound::as_ptr)
    }

    /// The id of OpenTelemetry's current span, or zero.
    #[inline(always)]
    fn ambient(&self) -> u64 {
        self.opentelemetry_span.as_ref().map_or(0, |span| span.span)
    }

    /// Whether a task can begin with nothing more to do than to push it.
    #[inline(always)]
    fn is_settled(&self) -> bool {
        let key = match &self.place.current {
            Some(task) if task.visibility.get() != Visibility::Usual => return false,
            Some(task) if self.ambient() == 0 || task.ambient.get() == self.ambient() => {
                task.address() as u64
            }
            _ => self.ambient(),
        };
        self.frames.last().map_or(0, |frame| frame.key) == key
            && (key != 0 || self.is_watched)
            && !self.must_publish(key == 0)
    }

    /// A copy of the context that we do not see made must still be of the right request.
    #[inline(always)]
    fn must_publish(&self, is_request: bool) -> bool {
        self.step.is_some_and(|step| is_request || step == Step::Unhooked)
            || PUBLISHES_ALWAYS.load(Ordering::Relaxed)
    }

    /// The innermost task of a context whose variable holds `stored`, parent or not.
    #[inline(always)]
    fn innermost<'a>(&'a self, stored: &'a Link) -> &'a Link {
        let holds = |place: &&ContextState| address(&place.stored) == address(stored);
        let place = Some(&self.place).filter(holds).or(self.job.as_ref().filter(holds));
        place.map_or(stored, |place| &place.current)
    }

    #[inline(always)]
    fn leave_stale_frames(&mut self) {
        let running = self.running;
        let is_stale = |it: &TaskRef| it.visibility.get() != Visibility::Usual && running.skips(it);
        while let Some(frame) = self.frames.pop_if(|top| top.task.as_ref().is_some_and(is_stale)) {
            frame.leave();
        }
    }

    /// Outside steps and jobs, we know a context only by its thread.
    fn thread_context(&self) -> RunningContext {
        RunningContext { context: std::ptr::from_ref(self).addr(), ..RunningContext::default() }
    }
}

thread_local!(static THREAD: RefCell<Thread> = RefCell::default());

/// Begins `task` and makes it current. `begin` gets the parent to name, unless that is the
/// innermost frame.
#[inline(always)]
pub fn begin(
    py: Python<'_>,
    task: &TaskRef,
    named: Option<SpanContext>,
    begin: impl FnOnce(Option<&SpanContext>) -> kernspan::Task,
) {
    let (theirs, stored) = (variables::opentelemetry_context(py), variables::stored(py));
    let _ = THREAD.try_with(|cell| match cell.try_borrow_mut() {
        Ok(mut thread)
            if named.is_none()
                && thread.has_seen(&theirs)
                && address(&stored) == address(&thread.place.stored)
                && thread.is_settled() =>
        {
            let guard = begin(None);
            let previous = thread.place.current.replace(task.clone());
            task.note_begun(&guard, previous, thread.ambient(), thread.running.context);
            thread.frames.push(Frame::begun(task, guard, None));
        }
        borrowed => {
            drop(borrowed);
            with(py, |view| view.begin(task, named, begin));
        }
    });
}

/// Takes `task` out of the context and off the stack. True if that ended its span.
#[inline(always)]
pub fn end(py: Python<'_>, task: &TaskRef) -> bool {
    // A task that is current and was never published is known to no context.
    let end_unpublished = |cell: &RefCell<Thread>| {
        let thread = &mut *cell.try_borrow_mut().ok()?;
        let Frame { key, hold: FrameGuard::Begun(guard, None), .. } = thread.frames.last()? else {
            return None;
        };
        let is_published = |stored: &TaskRef| {
            stored.address() == task.address() || stored.visibility.get() != Visibility::Usual
        };
        if *key != task.address() as u64
            || address(&thread.place.current) != task.address()
            || thread.place.stored.as_ref().is_some_and(is_published)
        {
            return None;
        }
        task.add_late(guard);
        thread.place.current = task.previous.take();
        thread.frames.truncate(thread.frames.len() - 1);
        Some(())
    };
    THREAD.try_with(end_unpublished) == Ok(Some(())) || end_slowly(py, task)
}

#[inline(never)]
fn end_slowly(py: Python<'_>, task: &TaskRef) -> bool {
    let end = |view: &mut ThreadView<'_>| {
        let is_innermost = address(view.thread.innermost(&view.stored)) == task.address();
        let inner = if is_innermost { Vec::new() } else { chain::inside(view.current(), task) };
        (inner, view.end(task))
    };
    let (inner, has_ended) = with(py, end).unwrap_or_default();
    // What a request's block leaves open, a generator holds. It must not adopt the next request.
    if let Some(outermost) = inner.last()
        && task.is_request()
        && generators::is_block_ending(py)
    {
        outermost.previous.set(task.copy_of_previous());
        with(py, |view| view.suspend_own(&inner));
    }
    has_ended
}

/// Runs `work`, which must run no Python code. `None` while the thread is ending.
#[inline(never)]
pub fn with<R>(py: Python<'_>, work: impl FnOnce(&mut ThreadView<'_>) -> R) -> Option<R> {
    let run = |cell: &RefCell<Thread>| {
        let theirs = variables::opentelemetry_context(py);
        if !cell.try_borrow().ok()?.has_seen(&theirs) {
            with_pyo3(py, || note_opentelemetry(cell, theirs));
        }
        if !cell.borrow().is_watched {
            watch(py, cell);
        }
        let stored = variables::stored(py);
        let is_suspended = |task: &TaskRef| task.visibility.get() == Visibility::Suspended;
        let may_be_resumed = cell.borrow().innermost(&stored).as_ref().is_some_and(is_suspended);
        let in_generator = may_be_resumed && generators::is_any_running(py);
        let mut thread = cell.try_borrow_mut().ok()?;
        thread.running.in_generator = in_generator;
        thread.leave_stale_frames();
        let mut view = ThreadView::new(&mut thread, stored);
        let result = work(&mut view);
        if view.must_store {
            let ThreadView { stored, withdrawn, .. } = view;
            drop(thread);
            store(py, stored, withdrawn);
        }
        Some(result)
    };
    THREAD.try_with(run).ok()?
}

fn store(py: Python<'_>, link: Link, withdrawn: Link) {
    let Some(token) = variables::store(py, link.clone()) else { return };
    let context = contexts::of_token(&token);
    let unpublished = chain::outwards(link).take_while(|task| task.published_in.get() == 0);
    unpublished.for_each(|task| task.published_in.set(context));
    // It has ended in a copy that was entered with no hook.
    if let Some(task) = withdrawn.filter(|task| task.published_in.get() != context) {
        task.visibility.set(Visibility::Abandoned);
    }
}

#[cold]
fn watch(py: Python<'_>, cell: &RefCell<Thread>) {
    let mut thread = cell.borrow_mut();
    (thread.is_watched, thread.running) = (true, thread.thread_context());
    drop(thread);
    with_pyo3(py, || thread_end::watch(py, untie_all));
}

/// Lets the thread's open tasks outlive it. They stay current, as it may go on outside Python.
fn untie_all(py: Python<'_>) {
    let _ = THREAD.try_with(|cell| {
        let Ok(mut thread) = cell.try_borrow_mut() else { return };
        thread.is_watched = false;
        if !thread.frames.is_empty() {
            let mut view = ThreadView::new(&mut thread, variables::stored(py));
            view.leave_all_but(0);
            view.follow();
        }
    });
}

fn note_opentelemetry(cell: &RefCell<Thread>, context: Option<Bound<'_, PyAny>>) {
    let span = context.as_ref().and_then(variables::span_in);
    // With no answer the context is not noted, so the next marker asks again.
    let context = context.filter(|_| span.is_some());
    let mut thread = cell.borrow_mut();
    thread.opentelemetry_span = span.flatten();
    let former = std::mem::replace(&mut thread.opentelemetry_context, context.map(Bound::unbind));
    drop(thread);
    drop(former);
}

impl Frame {
    #[inline(always)]
    fn begun(task: &TaskRef, guard: kernspan::Task, former: Option<Box<ContextState>>) -> Self {
        Self {
            key: task.address() as u64,
            task: Some(task.clone()),
            hold: FrameGuard::Begun(guard, former),
        }
    }

    /// Takes it off the probe's stack. A task that began in it stays open.
    fn leave(self) {
        if let Self { task: Some(task), hold: FrameGuard::Begun(guard, _), .. } = self {
            task.untie(guard);
        }
    }
}
