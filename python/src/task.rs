//! The marker.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering;

use kernspan::__private as sdk;
use kernspan_probe::writer::{Annotation, OpenSpan, Token};
use kernspan_probe::{Name, NameSite, SpanContext};
use pyo3::exceptions::{
    PyException, PyGeneratorExit, PyRuntimeError, PyStopAsyncIteration, PyStopIteration,
};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::arguments::{Arguments, QuickFields};
use crate::call::call;
use crate::chain::{Link, Standing};
use crate::fields::Fields;
use crate::names::Label;
use crate::object::{TaskRef, with_pyo3};
use crate::template::Template;
use crate::thread;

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
    pub domain: &'static kernspan::Domain,
    stage: Cell<Stage>,
    pub standing: Cell<Standing>,
    /// The context in which it began, as `Viewpoint::context` names it.
    pub home: Cell<usize>,
    /// The address of the first `Context` whose variable led to it, or zero.
    pub published_in: Cell<usize>,
    token: Cell<Token>,
    context: Cell<SpanContext>,
    /// The id of OpenTelemetry's span that was current as it began.
    pub ambient: Cell<u64>,
    /// The task that was current before it.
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
            standing: Cell::new(Standing::Usual),
            home: Cell::new(0),
            published_in: Cell::new(0),
            token: Cell::new(Token::NONE),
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

    pub fn copy_of_arguments(&self, py: Python<'_>) -> Option<Arguments> {
        Some(self.rare.borrow().as_ref()?.arguments.as_ref()?.copy(py))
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
        self.with_rare(|rare| {
            let name = rare.label.as_ref().map_or(self.name.get(), Label::name);
            rare.untied = Some(sdk::untie(guard, self.domain, name)).filter(|_| self.is_open());
        });
    }

    /// Ends a span that is untied, or tied to another thread.
    fn end_from_afar(&self) {
        self.with_rare(|rare| {
            if rare.untied.take().is_none()
                && let Some(span) = OpenSpan::of_frame(self.token.get(), self.context.get())
            {
                rare.late.drain(..).for_each(|note| note.lend(|it| span.annotate(it)));
            }
        });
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
    pub fn check_fresh(&self) -> PyResult<()> {
        #[cold]
        fn error() -> PyErr {
            PyRuntimeError::new_err("a task can be entered once; call task() for each `with`")
        }
        if self.stage.get() == Stage::Fresh { Ok(()) } else { Err(error()) }
    }
}

impl TaskRef {
    /// Stands for a parent on another thread. `open` is the nearest task there that has not ended.
    pub fn carrier(
        py: Python<'_>,
        context: SpanContext,
        ambient: u64,
        open: Link,
    ) -> PyResult<Self> {
        static NO_DOMAIN: kernspan::Domain = sdk::new_domain("");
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
                self.end_from_afar();
            }
            // With no hooks, we cannot tell its home from the copy in which a loop closes it.
            if !error.is_none()
                && thread::PUBLISHES_ALWAYS.load(Ordering::Relaxed)
                && error.is_instance_of::<PyGeneratorExit>()
            {
                self.standing.set(Standing::Suspended);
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
        let described = call(&crate::support(py, "describe_exception")?, (error,), None)?;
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
        call(&decorate, (Template::new(function.py(), self.clone())?, function), None)
    }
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
