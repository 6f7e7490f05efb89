//! What runs around the functions of asyncio and uvloop, each as the `around` of a `Hook`.
//!
//! A *step* is one callback of an event loop, such as a task's run from one `await` to the next.

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::call::call;
use crate::chain::{self, RunningContext};
use crate::hook::Keywords;
use crate::stalls::StepTimer;
use crate::task::Link;
use crate::{contexts, generators, propagation, thread};

type Outcome<'py> = PyResult<Bound<'py, PyAny>>;

fn running(context: &Bound<'_, PyAny>, in_callback: bool) -> RunningContext {
    RunningContext { context: context.as_ptr().addr(), in_callback, in_generator: false }
}

fn in_context(context: &Bound<'_, PyAny>, work: impl FnOnce(&mut thread::ThreadView<'_>)) {
    contexts::run_in(context, || _ = thread::with(context.py(), work));
}

/// The context of the `asyncio.Handle` at `index`.
fn context_of<'py>(arguments: &Bound<'py, PyTuple>, index: usize) -> Option<Bound<'py, PyAny>> {
    arguments.get_item(index).ok()?.getattr(intern!(arguments.py(), "_context")).ok()
}

/// Around asyncio's `Handle._run`.
#[pyfunction]
pub fn run_handle<'py>(
    timer_class: &Bound<'py, PyAny>,
    run: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
    keywords: Keywords<'py>,
) -> Outcome<'py> {
    let Some(context) = context_of(arguments, 0) else {
        return call(run, arguments, keywords.as_ref());
    };
    let is_timer = arguments.get_borrowed_item(0)?.is_exact_instance(timer_class);
    let timer = StepTimer::start();
    in_context(&context, |view| view.begin_step(running(&context, is_timer)));
    let result = call(run, arguments, keywords.as_ref());
    in_context(&context, |view| view.end_step());
    let callback = || arguments.get_item(0).ok()?.getattr(intern!(run.py(), "_callback")).ok();
    result.and_then(|result| timer.stop(callback).map(|()| result))
}

/// Around asyncio's `_add_callback`, which makes the handle of a ready socket or of a signal due.
#[pyfunction]
pub fn add_callback<'py>(
    add: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
    keywords: Keywords<'py>,
) -> Outcome<'py> {
    if let Some(context) = context_of(arguments, 1) {
        in_context(&context, |view| view.forget_ended());
    }
    call(add, arguments, keywords.as_ref())
}

/// Around a transport's `resume_reading`, which in asyncio gives the caller's context to all that
/// the connection brings from then on. That caller is a request, and the next is no part of it.
#[pyfunction]
pub fn resume_reading<'py>(
    resume: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
    keywords: Keywords<'py>,
) -> Outcome<'py> {
    under(resume.py(), None, || call(resume, arguments, keywords.as_ref()))
}

/// Runs `work` with `task` as the innermost one.
fn under<R>(py: Python<'_>, task: Link, work: impl FnOnce() -> R) -> R {
    let former = thread::with(py, |view| view.switch(task));
    let result = work();
    former.and_then(|former| thread::with(py, |view| view.switch(former)));
    result
}

/// Around uvloop's `call_soon` and `call_later`. Its handles are compiled, so we wrap the callback.
#[pyfunction]
pub fn schedule<'py>(
    is_timer: bool,
    schedule: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
    keywords: Keywords<'py>,
) -> Outcome<'py> {
    let (py, index) = (arguments.py(), 1 + usize::from(is_timer));
    let context = keywords.as_ref().and_then(|it| it.get_item(intern!(py, "context")).ok()?);
    let context = context.filter(|context| !context.is_none());
    if context.is_none() {
        thread::with(py, |view| view.publish());
    }
    let Some(callback) = arguments.get_item(index).ok().filter(|it| it.is_callable()) else {
        return call(schedule, arguments, keywords.as_ref());
    };
    let running = running(context.as_ref().unwrap_or(&callback), is_timer);
    let step = Bound::new(py, Step { callback: callback.unbind(), running })?.into_any();
    let replace = |(at, argument)| if at == index { step.clone() } else { argument };
    call(schedule, PyTuple::new(py, arguments.iter().enumerate().map(replace))?, keywords.as_ref())
}

/// Around `copy_context`.
#[pyfunction]
pub fn copy_context<'py>(
    copy: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
    keywords: Keywords<'py>,
) -> Outcome<'py> {
    thread::with(copy.py(), |view| view.publish());
    call(copy, arguments, keywords.as_ref())
}

/// Around a loop's `create_task`.
#[pyfunction]
pub fn create_task<'py>(
    create: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
    keywords: Keywords<'py>,
) -> Outcome<'py> {
    let (py, create) = (create.py(), || call(create, arguments, keywords.as_ref()));
    match arguments.get_item(1).ok().and_then(|work| propagation::resumed_by(&work)) {
        None => start_task(py, create),
        resumed => under(py, resumed, || start_task(py, create)),
    }
}

/// An eager task runs its first step at once, with no hook, in a context that we learn afterwards.
fn start_task<'py>(py: Python<'py>, create: impl FnOnce() -> Outcome<'py>) -> Outcome<'py> {
    // Until then, the address of a local names that context.
    let unknown = std::ptr::from_ref(&create).addr();
    let leave = |view: &mut thread::ThreadView<'_>| {
        view.publish();
        (view.place().clone(), view.replace_context(unknown))
    };
    let Some((before, ours)) = thread::with(py, leave) else { return create() };
    let result = create();
    let come_back = |view: &mut thread::ThreadView<'_>| {
        view.replace_context(ours);
        *view.place() != before
    };
    if thread::with(py, come_back) == Some(true) {
        let task = result.as_ref().ok();
        if let Some(context) = task.and_then(|task| task.call_method0("get_context").ok()) {
            in_context(&context, |view| {
                let begun =
                    chain::outwards(view.current()).take_while(|it| it.home.get() == unknown);
                begun.for_each(|task| task.home.set(context.as_ptr().addr()));
                view.publish();
            });
        }
        thread::with(py, |view| view.adopt());
    }
    result
}

/// Around a loop's `_asyncgen_finalizer_hook`, which has a dropped generator closed later.
#[pyfunction]
pub fn finalize_generator<'py>(
    finalize: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
    keywords: Keywords<'py>,
) -> Outcome<'py> {
    if let Ok(generator) = arguments.get_item(1) {
        let held = generators::held_by(&generator);
        thread::with(finalize.py(), |view| view.suspend_own(&held));
    }
    call(finalize, arguments, keywords.as_ref())
}

/// Around a loop's `run_forever`.
#[pyfunction]
pub fn run_loop<'py>(
    run: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
    keywords: Keywords<'py>,
) -> Outcome<'py> {
    let outer = thread::with(run.py(), |view| view.begin_loop());
    let result = call(run, arguments, keywords.as_ref());
    outer.and_then(|outer| thread::with(run.py(), |view| view.end_loop(outer)));
    result
}

/// The hooks have been installed: in a step that runs in `context`, or outside any event loop.
#[pyfunction]
pub fn begin_following(py: Python<'_>, context: Option<Bound<'_, PyAny>>) {
    thread::with(py, |view| view.begin_following(context.map(|it| running(&it, false))));
}

/// A callback of uvloop, around which the thread shows the callback's context.
#[pyclass(frozen, module = "kernspan._core")]
struct Step {
    callback: Py<PyAny>,
    running: RunningContext,
}

#[pymethods]
impl Step {
    #[pyo3(signature = (*arguments))]
    fn __call__(&self, arguments: &Bound<'_, PyTuple>) -> PyResult<Py<PyAny>> {
        let (py, timer) = (arguments.py(), StepTimer::start());
        thread::with(py, |view| view.begin_step(self.running));
        let result = call(self.callback.bind(py), arguments, None).map(Bound::unbind);
        thread::with(py, |view| view.end_step());
        result
            .and_then(|result| timer.stop(|| Some(self.callback.bind(py).clone())).map(|()| result))
    }

    /// uvloop's messages are to show the callback itself.
    fn __getattr__(&self, name: &Bound<'_, PyString>) -> PyResult<Py<PyAny>> {
        self.callback.getattr(name.py(), name)
    }

    fn __repr__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        self.callback.bind(py).repr()
    }

    fn __str__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        self.callback.bind(py).str()
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.callback)
    }
}
