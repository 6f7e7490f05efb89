//! The state of a Python marker, and [`TaskRef`], a counted reference to the object that holds it.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use kernspan::__private as sdk;
use kernspan_probe::writer::{Annotation, OpenSpan, Token};
use kernspan_probe::{Name, NameSite, SpanContext};
use pyo3::Borrowed;
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

use crate::arguments::{Arguments, QuickFields};
use crate::fields::Fields;
use crate::names::Label;

pub type Link = Option<TaskRef>;

/// That of a task that has no span of its own, and only stands for its parent.
pub static NO_DOMAIN: kernspan::Domain = sdk::new_domain("");

/// Whether a task that a context holds can be a parent there.
#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    Usual,
    /// It ended outside its home, the context in which it began, and so could not be removed from
    /// there.
    Abandoned,
    /// A generator has it open, and that generator's consumer has moved on.
    Suspended,
}

/// Something to add to a task.
pub enum PendingAnnotation {
    Fields(Fields),
    Exception(Fields),
    Failure(String),
}

impl PendingAnnotation {
    pub fn lend<R>(&self, add: impl FnOnce(Annotation<'_>) -> R) -> R {
        static EXCEPTION: NameSite = NameSite::new();
        match self {
            Self::Fields(fields) => fields.lend(|fields| add(Annotation::Fields(fields))),
            Self::Exception(fields) => {
                fields.lend(|fields| add(Annotation::Event(EXCEPTION.fixed("exception"), fields)))
            }
            Self::Failure(message) => add(Annotation::Failure(message.as_bytes())),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Fresh,
    Unrecorded,
    Open,
    Ended,
}

/// State that few tasks need, which is allocated on demand.
#[derive(Default)]
pub struct ColdState {
    /// These replace the quick name and fields, until it is entered.
    pub arguments: Option<Arguments>,
    /// Its name from then on.
    pub label: Option<Label>,
    /// Its span, once it has left the thread that it began on.
    pub untied: Option<kernspan::Span>,
    /// What other threads added while it was tied to one.
    pub late: Vec<PendingAnnotation>,
}

/// The inside of a [`TaskRef`].
pub struct Task {
    pub domain: &'static kernspan::Domain,
    pub stage: Cell<Stage>,
    pub visibility: Cell<Visibility>,
    /// The context in which it began, as `RunningContext::context` names it.
    pub home: Cell<usize>,
    /// The address of the first `Context` whose variable led to it, or zero.
    pub published_in: Cell<usize>,
    token: Cell<Token>,
    pub context: Cell<SpanContext>,
    /// The id of OpenTelemetry's span that was current as it began.
    pub ambient: Cell<u64>,
    /// The task that was current before it.
    pub previous: Cell<Link>,
    pub cold: RefCell<Option<Box<ColdState>>>,
    pub name: Cell<Name<'static>>,
    pub fields: RefCell<QuickFields>,
}

impl Task {
    #[inline(always)]
    pub fn new(domain: &'static kernspan::Domain) -> Self {
        Self {
            domain,
            stage: Cell::new(Stage::Fresh),
            visibility: Cell::new(Visibility::Usual),
            home: Cell::new(0),
            published_in: Cell::new(0),
            token: Cell::new(Token::NONE),
            context: Cell::new(SpanContext::NONE),
            ambient: Cell::new(0),
            previous: Cell::new(None),
            cold: RefCell::new(None),
            name: Cell::new(Name::inline(b"")),
            fields: RefCell::new(QuickFields::new()),
        }
    }

    pub fn with_cold<R>(&self, work: impl FnOnce(&mut ColdState) -> R) -> R {
        work(self.cold.borrow_mut().get_or_insert_default())
    }

    pub fn set_arguments(&self, arguments: Arguments) {
        self.fields.borrow_mut().clear();
        self.with_cold(|cold| cold.arguments = Some(arguments));
    }

    pub fn copy_of_arguments(&self, py: Python<'_>) -> Option<Arguments> {
        Some(self.cold.borrow().as_ref()?.arguments.as_ref()?.copy(py))
    }

    #[inline(always)]
    pub fn has_python_objects(&self) -> bool {
        self.cold.borrow().is_some()
    }

    pub fn context(&self) -> Option<SpanContext> {
        self.context.get().valid()
    }

    pub fn is_open(&self) -> bool {
        self.stage.get() == Stage::Open
    }

    /// Whether it is the outermost open task of its trace.
    pub fn is_request(&self) -> bool {
        let trace = self.context.get().trace;
        !self.copy_of_previous().is_some_and(|it| it.is_open() && it.context.get().trace == trace)
    }

    pub fn copy_of_previous(&self) -> Link {
        let previous = self.previous.take();
        self.previous.set(previous.clone());
        previous
    }

    #[inline(always)]
    pub fn note_begun(&self, guard: &kernspan::Task, previous: Link, ambient: u64, home: usize) {
        self.token.set(sdk::token(guard));
        self.home.set(home);
        self.context.set(sdk::parent_context(guard));
        self.previous.set(previous);
        self.ambient.set(ambient);
        self.stage.set(Stage::Open);
    }

    /// Lets it go on with no thread. If another thread has ended it, that end is the one to count.
    pub fn untie(&self, guard: kernspan::Task) {
        self.add_late(&guard);
        self.with_cold(|cold| {
            let name = cold.label.as_ref().map_or(self.name.get(), Label::name);
            cold.untied = Some(sdk::untie(guard, self.domain, name)).filter(|_| self.is_open());
        });
    }

    /// Ends a span that is untied, or tied to another thread.
    pub fn end_remotely(&self) {
        self.with_cold(|cold| {
            if cold.untied.take().is_none()
                && let Some(span) = OpenSpan::of_frame(self.token.get(), self.context.get())
            {
                cold.late.drain(..).for_each(|note| note.lend(|it| span.annotate(it)));
            }
        });
    }

    pub fn enter_untied(&self) -> Option<kernspan::Entered<'static>> {
        self.cold.borrow().as_ref()?.untied.as_ref().map(sdk::enter)
    }

    #[inline(always)]
    pub fn add_late(&self, guard: &kernspan::Task) {
        #[cold]
        fn add(cold: &mut ColdState, guard: &kernspan::Task) {
            cold.late.drain(..).for_each(|note| note.lend(|it| sdk::annotate_task(guard, it)));
        }
        if let Some(cold) = &mut *self.cold.borrow_mut() {
            add(cold, guard);
        }
    }

    pub fn takes_notes(&self) -> bool {
        matches!(self.stage.get(), Stage::Open | Stage::Fresh)
    }

    #[inline(always)]
    pub fn check_fresh(&self) -> PyResult<()> {
        #[cold]
        fn error() -> PyErr {
            PyRuntimeError::new_err("a task can be entered once; call task() for each `with`")
        }
        if self.stage.get() == Stage::Fresh { Ok(()) } else { Err(error()) }
    }
}

/// Free-threaded builds have a larger header, with no plain count.
const COUNT_IS_PLAIN: bool = size_of::<PyObject>() == 2 * size_of::<usize>();

#[repr(C)]
pub struct Object {
    header: PyObject,
    pub vectorcall: *mut (),
    pub task: Task,
}

/// The class, and the `vectorcallfunc` of its instances. Both are set when the module starts.
pub static CLASS: AtomicPtr<ffi::PyTypeObject> = AtomicPtr::new(ptr::null_mut());
pub static VECTORCALL: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// A counted reference to a task. It may be touched only with the GIL: whatever is dropped without,
/// as a thread's state is, must leak it.
pub struct TaskRef(NonNull<Object>);

// SAFETY: the GIL orders all uses, and the module declares that it needs the GIL.
unsafe impl Send for TaskRef {}
// SAFETY: as above.
unsafe impl Sync for TaskRef {}

impl TaskRef {
    #[inline(always)]
    pub fn new(py: Python<'_>, domain: &'static kernspan::Domain) -> PyResult<Self> {
        // SAFETY: the thread is attached, the class exists since the module's start, and the memory
        // is of the class's size and is filled before anybody sees it.
        unsafe {
            let object = ffi::PyObject_Malloc(size_of::<Object>()).cast::<Object>();
            let object = NonNull::new(object).ok_or_else(|| out_of_memory(py))?;
            ffi::PyObject_Init(object.as_ptr().cast(), CLASS.load(Relaxed));
            (&raw mut (*object.as_ptr()).vectorcall).write(VECTORCALL.load(Relaxed));
            (&raw mut (*object.as_ptr()).task).write(Task::new(domain));
            Ok(Self(object))
        }
    }

    /// Another reference to `object`, if that is a task.
    #[inline(always)]
    pub fn of(object: &Bound<'_, PyAny>) -> Option<Self> {
        let is_task = object.get_type_ptr() == CLASS.load(Relaxed);
        // SAFETY: the object is alive, and of our class, which has no subclasses.
        is_task.then(|| unsafe { Self::borrow(object.as_ptr()) })
    }

    /// `object` must be a live task.
    #[inline(always)]
    pub unsafe fn borrow(object: *mut PyObject) -> Self {
        // SAFETY: the caller's promise. Code built for the stable ABI of 3.10 counts like this.
        unsafe {
            if COUNT_IS_PLAIN {
                *object.cast::<isize>() += 1
            } else {
                ffi::Py_IncRef(object)
            }
            Self(NonNull::new_unchecked(object.cast()))
        }
    }

    /// Tells it from all others that are alive.
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }

    #[inline(always)]
    pub fn into_ptr(self) -> *mut PyObject {
        std::mem::ManuallyDrop::new(self).0.as_ptr().cast()
    }

    /// Stands for a parent on another thread. `open` is the nearest task there that has not ended.
    pub fn carrier(
        py: Python<'_>,
        context: SpanContext,
        ambient: u64,
        open: Link,
    ) -> PyResult<Self> {
        let task = Self::new(py, &NO_DOMAIN)?;
        task.stage.set(Stage::Unrecorded);
        task.context.set(context);
        task.ambient.set(ambient);
        task.previous.set(open);
        Ok(task)
    }

    /// A task like this one, which must not have been entered.
    pub fn again(&self, py: Python<'_>) -> PyResult<Self> {
        self.check_fresh()?;
        let copy = Self::new(py, self.domain)?;
        copy.name.set(self.name.get());
        copy.fields.borrow_mut().copy_from(&self.fields.borrow());
        if let Some(arguments) = self.copy_of_arguments(py) {
            copy.set_arguments(arguments);
        }
        Ok(copy)
    }
}

#[cold]
fn out_of_memory(_: Python<'_>) -> PyErr {
    pyo3::exceptions::PyMemoryError::new_err(())
}

impl Deref for TaskRef {
    type Target = Task;

    #[inline(always)]
    fn deref(&self) -> &Task {
        // SAFETY: our count keeps it alive.
        unsafe { &(*self.0.as_ptr()).task }
    }
}

impl Clone for TaskRef {
    #[inline(always)]
    fn clone(&self) -> Self {
        // SAFETY: our count keeps it alive.
        unsafe { Self::borrow(self.0.as_ptr().cast()) }
    }
}

impl Drop for TaskRef {
    #[inline(always)]
    fn drop(&mut self) {
        let count = self.0.as_ptr().cast::<isize>();
        // SAFETY: we own one count, and have the GIL.
        unsafe {
            if COUNT_IS_PLAIN && *count > 1 { *count -= 1 } else { ffi::Py_DecRef(count.cast()) }
        }
    }
}

impl<'py> IntoPyObject<'py> for TaskRef {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = std::convert::Infallible;

    fn into_pyobject(self, py: Python<'py>) -> Result<Self::Output, Self::Error> {
        // SAFETY: our count passes to it.
        Ok(unsafe { Bound::from_owned_ptr(py, self.into_ptr()) })
    }
}

impl FromPyObject<'_, '_> for TaskRef {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Self::of(&object).ok_or_else(|| PyTypeError::new_err("a Task is needed"))
    }
}
