//! The marker.

use std::cell::{Cell, RefCell};

use kernspan::__private as sdk;
use kernspan_probe::writer::Annotation;
use kernspan_probe::{Name, NameSite, SpanContext};
use pyo3::exceptions::{PyException, PyRuntimeError, PyStopAsyncIteration, PyStopIteration};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::arguments::{Arguments, QuickFields};
use crate::fields::Fields;
use crate::names::Label;
use crate::object::{TaskRef, with_pyo3};
use crate::thread::{self, Link};

/// Something to add to a task.
enum Note {
    Fields(Fields),
    Exception(Fields),
    Failure(String),
}

impl Note {
    fn lend<R>(&self, add: impl FnOnce(Annotation<'_>) -> R) -> R {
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
enum Stage {
    Fresh,
    Unrecorded,
    Open,
    Ended,
}

/// What few tasks need.
#[derive(Default)]
struct Rare {
    /// These replace the quick name and fields, until it is entered.
    arguments: Option<Arguments>,
    /// Its name from then on.
    label: Option<Label>,
    /// Its span, once it has left the thread that it began on.
    untied: Option<kernspan::Span>,
    /// What other threads added while it was tied to one.
    late: Vec<Note>,
}

/// The inside of a [`TaskRef`].
pub struct Task {
    domain: &'static kernspan::Domain,
    stage: Cell<Stage>,
    /// It ended where it was not current, and so could not take itself out of its context.
    pub is_abandoned: Cell<bool>,
    context: Cell<SpanContext>,
    /// The id of OpenTelemetry's span that was current as it began.
    pub ambient: Cell<u64>,
    /// The task that was current before it. That is let go at its end, or asyncio tasks that each
    /// start the next would keep all their forebears alive.
    pub previous: Cell<Link>,
    rare: RefCell<Option<Box<Rare>>>,
    pub name: Cell<Name<'static>>,
    pub fields: RefCell<QuickFields>,
}

impl Task {
    #[inline(always)]
    pub fn new(domain: &'static kernspan::Domain) -> Self {
        Self {
            domain,
            stage: Cell::new(Stage::Fresh),
            is_abandoned: Cell::new(false),
            context: Cell::new(SpanContext::NONE),
            ambient: Cell::new(0),
            previous: Cell::new(None),
            rare: RefCell::new(None),
            name: Cell::new(Name::inline(b"")),
            fields: RefCell::new(QuickFields::new()),
        }
    }

    fn with_rare<R>(&self, work: impl FnOnce(&mut Rare) -> R) -> R {
        work(self.rare.borrow_mut().get_or_insert_default())
    }

    pub fn set_arguments(&self, arguments: Arguments) {
        self.fields.borrow_mut().clear();
        self.with_rare(|rare| rare.arguments = Some(arguments));
    }

    #[inline(always)]
    pub fn has_python_objects(&self) -> bool {
        self.rare.borrow().is_some()
    }

    pub fn context(&self) -> Option<SpanContext> {
        self.context.get().valid()
    }

    pub fn is_open(&self) -> bool {
        self.stage.get() == Stage::Open
    }

    pub fn copy_of_previous(&self) -> Link {
        let previous = self.previous.take();
        self.previous.set(previous.clone());
        previous
    }

    #[inline(always)]
    pub fn note_begun(&self, guard: &kernspan::Task, previous: Link, ambient: u64) {
        self.context.set(sdk::parent_context(guard));
        self.previous.set(previous);
        self.ambient.set(ambient);
        self.stage.set(Stage::Open);
    }

    /// Lets it go on with no thread, unless it has ended on another meanwhile.
    pub fn untie(&self, guard: kernspan::Task) {
        self.add_late(&guard);
        if self.is_open() {
            self.with_rare(|rare| {
                let name = rare.label.as_ref().map_or(self.name.get(), Label::name);
                rare.untied = Some(sdk::untie(guard, self.domain, name));
            });
        }
    }

    pub fn enter_untied(&self) -> Option<kernspan::Entered<'static>> {
        self.rare.borrow().as_ref()?.untied.as_ref().map(sdk::enter)
    }

    #[inline(always)]
    pub fn add_late(&self, guard: &kernspan::Task) {
        #[cold]
        fn add(rare: &mut Rare, guard: &kernspan::Task) {
            rare.late.drain(..).for_each(|note| note.lend(|it| sdk::annotate_task(guard, it)));
        }
        if let Some(rare) = &mut *self.rare.borrow_mut() {
            add(rare, guard);
        }
    }

    fn takes_notes(&self) -> bool {
        matches!(self.stage.get(), Stage::Open | Stage::Fresh)
    }

    #[inline(always)]
    fn check_fresh(&self) -> PyResult<()> {
        #[cold]
        fn error() -> PyErr {
            PyRuntimeError::new_err("a task can be entered once; call task() for each `with`")
        }
        if self.stage.get() == Stage::Fresh { Ok(()) } else { Err(error()) }
    }
}

impl TaskRef {
    /// Stands for a parent on another thread.
    pub fn carrier(py: Python<'_>, context: SpanContext, ambient: u64) -> PyResult<Self> {
        static NO_DOMAIN: kernspan::Domain = sdk::new_domain("");
        let task = Self::new(py, &NO_DOMAIN)?;
        task.stage.set(Stage::Unrecorded);
        task.context.set(context);
        task.ambient.set(ambient);
        Ok(task)
    }

    #[inline(always)]
    pub fn enter(&self, py: Python<'_>) -> PyResult<()> {
        self.check_fresh()?;
        self.stage.set(Stage::Unrecorded);
        let arguments = self.rare.borrow_mut().as_mut().and_then(|rare| rare.arguments.take());
        if let Some(arguments) = arguments {
            with_pyo3(py, || self.begin_slowly(py, arguments));
        } else if sdk::is_on() {
            if sdk::is_wanted(self.domain) {
                thread::begin(py, self, None, |parent| {
                    let fields = self.fields.borrow();
                    sdk::begin_task(self.domain, self.name.get(), fields.as_slice(), parent)
                });
            } else {
                self.skip(py);
            }
        }
        Ok(())
    }

    /// Whatever names it as a parent gets the one that it would have had.
    #[inline(never)]
    fn skip(&self, py: Python<'_>) {
        self.context.set(crate::parent::current(py).unwrap_or_default());
    }

    fn begin_slowly(&self, py: Python<'_>, arguments: Arguments) {
        if !sdk::is_on() {
            return;
        }
        let members = arguments.members.iter().map(|member| &member.get().0);
        if !sdk::is_wanted(self.domain) {
            drop(sdk::begin_step(members, || sdk::TASK_OFF));
            match arguments.parent {
                None => self.skip(py),
                Some(parent) if parent.valid().is_none() => {}
                parent => thread::begin(py, self, parent, sdk::skip_task),
            }
            return;
        }
        let label = Label::new(arguments.name.bind(py));
        let mut fields = Fields::default();
        for (key, value) in &arguments.fields {
            fields.add(key.bind(py), value.bind(py));
        }
        thread::begin(py, self, arguments.parent, |parent| {
            sdk::begin_step(members, || {
                fields.lend(|fields| sdk::begin_task(self.domain, label.name(), fields, parent))
            })
        });
        self.with_rare(|rare| rare.label = Some(label));
    }

    #[inline(always)]
    pub fn exit(&self, error: &Bound<'_, PyAny>) {
        if self.is_open() {
            if !error.is_none() {
                with_pyo3(error.py(), || self.add_raised(error));
            }
            self.stage.set(Stage::Ended);
            if !thread::end(error.py(), self) {
                self.with_rare(|rare| rare.untied = None);
            }
        }
    }

    /// Cancellation and the end of an iteration are no failures.
    fn add_raised(&self, error: &Bound<'_, PyAny>) {
        if error.is_instance_of::<PyException>()
            && !error.is_instance_of::<PyStopIteration>()
            && !error.is_instance_of::<PyStopAsyncIteration>()
        {
            // The program's own exception must not be replaced.
            let _ = self.add_exception(error);
        }
    }

    fn add_exception(&self, error: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = error.py();
        let described = crate::support(py, "describe_exception")?.call1((error,))?;
        let (message, fields): (Bound<'_, PyString>, Bound<'_, PyDict>) = described.extract()?;
        self.add(py, Note::Exception(Fields::from_keywords(Some(&fields))));
        self.add(py, Note::Failure(message.to_string_lossy().into_owned()));
        Ok(())
    }

    fn add(&self, py: Python<'_>, note: Note) {
        if thread::with(py, |now| note.lend(|it| now.annotate(self, it))) != Some(true) {
            self.with_rare(|rare| match &rare.untied {
                Some(span) => note.lend(|it| sdk::annotate_span(span, it)),
                None => rare.late.push(note),
            });
        }
    }

    pub fn decorate<'py>(&self, function: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let decorate = function.py().import("kernspan._decorate")?.getattr("decorate")?;
        decorate.call1((again(function.py(), self.clone())?, function))
    }
}

/// A task like `task`, which must not have been entered.
#[pyfunction]
#[pyo3(signature = (task, /))]
pub fn again(py: Python<'_>, task: TaskRef) -> PyResult<TaskRef> {
    task.check_fresh()?;
    let copy = TaskRef::new(py, task.domain)?;
    copy.name.set(task.name.get());
    copy.fields.borrow_mut().copy_from(&task.fields.borrow());
    if let Some(arguments) = task.rare.borrow().as_ref().and_then(|rare| rare.arguments.as_ref()) {
        copy.set_arguments(arguments.copy(py));
    }
    Ok(copy)
}

/// `Task.record`.
#[pyfunction]
pub fn record(task: TaskRef, fields: &Bound<'_, PyDict>) {
    if task.takes_notes() {
        task.add(fields.py(), Note::Fields(Fields::from_keywords(Some(fields))));
    }
}

/// `Task.fail`.
#[pyfunction]
pub fn fail(task: TaskRef, error: &Bound<'_, PyAny>) -> PyResult<()> {
    match error.cast::<PyString>() {
        _ if !task.takes_notes() => {}
        Ok(text) => task.add(error.py(), Note::Failure(text.to_string_lossy().into_owned())),
        Err(_) => task.add_exception(error)?,
    }
    Ok(())
}

/// `Task.traceparent`.
#[pyfunction]
pub fn traceparent_of(task: TaskRef) -> Option<String> {
    task.context().map(|context| context.to_string())
}
