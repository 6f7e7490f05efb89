//! The slow paths, which bring a thread's stack in line with the `contextvars` context that is
//! running.

use kernspan::__private as sdk;
use kernspan_probe::writer::Annotation;
use kernspan_probe::{SpanContext, process};

use super::{ContextState, Frame, FrameGuard, Step, Target, Thread};
use crate::chain::{self, RunningContext, address};
use crate::task::{Link, TaskRef, Visibility};

/// With more frames, contexts are being switched behind our back. The probe takes 200.
const MAX_FRAMES: usize = 150;

/// The calling thread, with what the running context holds.
pub struct ThreadView<'a> {
    pub(super) thread: &'a mut Thread,
    pub(super) stored: Link,
    pub(super) must_store: bool,
    /// A task that has ended, and that the store takes out of the variable.
    pub(super) withdrawn: Link,
}

impl<'a> ThreadView<'a> {
    #[inline(always)]
    pub(super) fn new(thread: &'a mut Thread, stored: Link) -> Self {
        Self { thread, stored, must_store: false, withdrawn: None }
    }

    /// False in a context that was entered with no hook, as by `Context.run`.
    #[inline(always)]
    fn is_known(&self) -> bool {
        address(&self.stored) == address(&self.thread.place.stored)
    }

    #[inline(always)]
    pub fn current(&self) -> Link {
        self.thread.running.resolve(self.thread.innermost(&self.stored).clone())
    }

    pub fn place(&self) -> &ContextState {
        &self.thread.place
    }

    /// Tells the running context from others.
    pub fn context(&self) -> usize {
        self.thread.running.context
    }

    pub fn replace_context(&mut self, context: usize) -> usize {
        std::mem::replace(&mut self.thread.running.context, context)
    }

    /// The id of OpenTelemetry's current span, or zero.
    #[inline(always)]
    pub fn ambient(&self) -> u64 {
        self.thread.ambient()
    }

    /// Of our task and OpenTelemetry's span, the one that became current later.
    #[inline(always)]
    pub fn target(&self) -> Target {
        match (self.current(), self.thread.opentelemetry_span) {
            (Some(task), Some(span)) if task.ambient.get() == span.span => Target::Task(task),
            (_, Some(span)) => Target::OpenTelemetry(span),
            (task, None) => task.map_or(Target::Nobody, Target::Task),
        }
    }

    #[inline(always)]
    fn shows(&self, target: &Target) -> bool {
        self.thread.frames.last().map_or(0, |frame| frame.key) == target.key()
    }

    fn store(&mut self, link: Link) {
        self.must_store |= address(&link) != address(&self.stored);
        self.stored = link;
    }

    /// Writes the innermost task to the variable, for whoever copies or resumes the context.
    pub fn publish(&mut self) {
        let running = self.thread.running;
        if self.is_known() {
            let current = running.prune(self.thread.place.current.take());
            self.thread.place = ContextState { current: current.clone(), stored: current.clone() };
            self.store(current);
        } else {
            self.store(running.prune(self.stored()));
        }
    }

    /// Takes ended tasks out of a context in which the event loop is about to react.
    pub fn forget_ended(&mut self) {
        self.store(
            RunningContext { in_callback: true, ..self.thread.running }.prune(self.stored()),
        );
    }

    /// Takes the running context for the one that we know.
    pub fn adopt(&mut self) {
        self.store(self.thread.running.prune(self.stored()));
        self.thread.place = ContextState { current: self.stored(), stored: self.stored() };
        self.follow();
    }

    /// Of `tasks`, those that began here are from now on parents only inside a generator.
    pub fn suspend_own(&mut self, tasks: &[TaskRef]) {
        let own = tasks.iter().filter(|task| task.home.get() == self.context());
        own.for_each(|task| task.visibility.set(Visibility::Suspended));
        self.thread.running.in_generator = false;
        self.follow();
    }

    /// Has the probe's stack show the target.
    pub fn follow(&mut self) {
        let target = self.target();
        let frames = &self.thread.frames;
        match frames.iter().rposition(|frame| frame.key == target.key()) {
            Some(index) => self.leave_all_but(index + 1),
            None if target.key() == 0 || !process::is_recording() => self.leave_all_but(0),
            None => {
                self.make_room();
                let hold = FrameGuard::Entered { _guard: target.enter() };
                let key = target.key();
                let task = if let Target::Task(task) = target { Some(task) } else { None };
                self.thread.frames.push(Frame { key, task, hold });
            }
        }
    }

    fn make_room(&mut self) {
        self.thread.leave_stale_frames();
        if self.thread.frames.len() >= MAX_FRAMES {
            self.leave_all_but(0);
        }
    }

    pub(super) fn leave_all_but(&mut self, count: usize) {
        self.thread.frames.drain(count..).rev().for_each(Frame::leave);
    }

    /// `step` is that of the event loop in which the hooks were installed, if any.
    pub fn begin_following(&mut self, step: Option<RunningContext>) {
        if self.thread.job.is_none() {
            self.thread.running = step.unwrap_or(self.thread.thread_context());
            self.thread.step = step.map(|_| Step::Unhooked);
        }
        self.follow();
    }

    /// Returns what [`end_loop`](Self::end_loop) takes.
    pub fn begin_loop(&mut self) -> (RunningContext, Option<Step>) {
        self.publish();
        let outer = (self.thread.running, self.thread.step);
        // uvloop's callbacks for I/O run with no hook.
        self.thread.running.in_callback = true;
        outer
    }

    pub fn end_loop(&mut self, outer: (RunningContext, Option<Step>)) {
        (self.thread.running, self.thread.step) = outer;
        self.adopt();
    }

    pub fn begin_step(&mut self, running: RunningContext) {
        (self.thread.running, self.thread.step) = (running, Some(Step::Hooked));
        self.adopt();
    }

    pub fn end_step(&mut self) {
        self.publish();
        self.leave_all_but(0);
        self.thread.running = RunningContext { in_callback: true, ..self.thread.thread_context() };
        (self.thread.place, self.thread.step) = (ContextState::default(), None);
    }

    pub fn stored(&self) -> Link {
        self.stored.clone()
    }

    /// `id` tells it from other jobs.
    pub fn begin_job(&mut self, job: ContextState, id: usize) {
        self.thread.running = RunningContext { context: id, ..RunningContext::default() };
        self.thread.place = ContextState { current: job.current.clone(), stored: self.stored() };
        self.thread.job = Some(job);
        self.follow();
    }

    /// `stored` is what the worker's own context held before. Returns the tasks that the job began
    /// and left open, innermost first.
    pub fn end_job(&mut self, stored: Link) -> Vec<TaskRef> {
        let is_left = |task: &TaskRef| task.is_open() && task.home.get() == self.context();
        let left = chain::outwards(self.current()).take_while(is_left).collect();
        self.store(stored);
        self.leave_all_but(0);
        self.thread.running = self.thread.thread_context();
        (self.thread.place, self.thread.job) = (ContextState::default(), None);
        left
    }

    /// Makes `link` the innermost task, and returns the one that was.
    pub fn switch(&mut self, link: Link) -> Link {
        let former = self.current();
        if self.is_known() {
            self.thread.place.current = link;
            self.publish();
        } else {
            self.store(link);
        }
        self.follow();
        former
    }

    /// Runs `work` with the target on the stack, and leaves the stack as it was.
    pub fn under_target(&self, work: impl FnOnce()) {
        let target = self.target();
        let _entered = (!self.shows(&target)).then(|| target.enter());
        work();
    }

    pub(super) fn begin(
        &mut self,
        task: &TaskRef,
        named: Option<SpanContext>,
        begin: impl FnOnce(Option<&SpanContext>) -> kernspan::Task,
    ) {
        let target = self.target();
        let parent = if named.is_none() && self.shows(&target) {
            None
        } else {
            self.make_room();
            named.or_else(|| target.context()).or(Some(SpanContext::NONE))
        };
        let guard = begin(parent.as_ref());
        task.note_begun(&guard, self.current(), self.ambient(), self.context());

        let is_known = self.is_known();
        let place = ContextState { current: Some(task.clone()), stored: self.stored() };
        let former = std::mem::replace(&mut self.thread.place, place);
        let is_request = named.is_some() || matches!(target, Target::Nobody);
        if !is_known || self.thread.must_publish(is_request) {
            self.publish();
        }
        self.thread.frames.push(Frame::begun(task, guard, (!is_known).then(|| Box::new(former))));
    }

    /// Takes `task` out of the running context, or else leaves word for the contexts that hold it.
    fn withdraw(&mut self, task: &TaskRef) {
        let (running, previous) = (self.thread.running, task.copy_of_previous());
        let is_current = running.leads_to(self.thread.innermost(&self.stored), task);
        if is_current && self.is_known() {
            self.thread.place.current = previous.clone();
            if running.leads_to(&self.stored, task) {
                self.publish();
            }
        } else if is_current {
            self.store(previous.clone());
        }
        if let Some(job) = self.thread.job.as_mut().filter(|it| running.leads_to(&it.current, task))
        {
            job.current = previous.clone();
        }
        let is_at_home = is_current && task.home.get() == running.context;
        match task.visibility.get() {
            Visibility::Usual if is_at_home => self.withdrawn = Some(task.clone()),
            Visibility::Usual => task.visibility.set(Visibility::Abandoned),
            _ => {}
        }
        // Else asyncio tasks that each start the next would keep all their forebears alive.
        let in_callback = task.visibility.get() == Visibility::Usual;
        let home = RunningContext { context: task.home.get(), in_callback, in_generator: false };
        task.previous.set(home.prune(previous));
    }

    /// True if the task was tied to this thread.
    pub(super) fn end(&mut self, task: &TaskRef) -> bool {
        self.withdraw(task);
        let key = task.address() as u64;
        let is_its_own =
            |top: &mut Frame| top.key == key && matches!(top.hold, FrameGuard::Begun(..));
        if let Some(Frame { hold: FrameGuard::Begun(guard, former), .. }) =
            self.thread.frames.pop_if(is_its_own)
        {
            task.add_late(&guard);
            if let Some(place) = former {
                self.thread.place = *place;
            }
            return true;
        }
        let mut was_tied = false;
        for frame in self.thread.frames.extract_if(.., |frame| frame.key == key) {
            if let FrameGuard::Begun(guard, _) = frame.hold {
                task.add_late(&guard);
                was_tied = true;
            }
        }
        self.follow();
        was_tied
    }

    /// False if the task is not tied to this thread.
    pub fn annotate(&self, task: &TaskRef, annotation: Annotation<'_>) -> bool {
        let guard = self.thread.frames.iter().rev().find_map(|frame| match &frame.hold {
            FrameGuard::Begun(guard, _) if address(&frame.task) == task.address() => Some(guard),
            _ => None,
        });
        guard.map(|guard| sdk::annotate_task(guard, annotation)).is_some()
    }
}
