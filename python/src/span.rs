//! Spans that are begun and ended apart from any `with`, and what the integrations do with them.

use std::cell::RefCell;

use kernspan::__private as sdk;
use kernspan_probe::writer::{Amendment, Annotation};
use kernspan_probe::{Name, NameSite, SpanContext, Value};
use pyo3::exceptions::{PyBaseException, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::arguments::Arguments;
use crate::fields::Fields;
use crate::gil::UnderGil;
use crate::lifecycle::describe_exception;
use crate::names::Label;
use crate::parent;
pub use crate::span_state::Span;
use crate::task::{NO_DOMAIN, TaskRef};

/// In the order of OTLP's `SpanKind`, from 1.
const KINDS: [&str; 5] = ["internal", "server", "client", "producer", "consumer"];

impl Span {
    fn of(open: kernspan::Span) -> Self {
        Self { context: sdk::parent_context(&open), open: UnderGil::new(RefCell::new(Some(open))) }
    }

    /// `keywords` are `parent`, `kind`, `links` and the fields.
    pub fn begin(
        domain: &kernspan::Domain,
        name: &Bound<'_, PyString>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let py = name.py();
        let (mut named, mut kind, mut links, mut fields) = (None, 1, Vec::new(), Fields::default());
        for (key, value) in keywords.into_iter().flatten() {
            match key.cast::<PyString>()?.to_str() {
                Ok(parent::PARENT) => named = Some(parent::read(&value)?),
                Ok("kind") => kind = read_kind(&value)?,
                Ok("links") if value.is_instance_of::<PyString>() => {
                    return Err(PyTypeError::new_err("links takes a list, even of one"));
                }
                Ok("links") => {
                    links =
                        value.try_iter()?.map(|it| parent::read(&it?)).collect::<PyResult<_>>()?
                }
                _ => fields.add(&key, &value),
            }
        }
        let parent = named.or_else(|| parent::current(py)).unwrap_or_default();
        if !(sdk::is_on() && sdk::is_wanted(domain)) {
            return Ok(Self::of(sdk::skip_span(Some(&parent))));
        }
        let name = Label::new(name);
        let span =
            Self::of(fields.lend(|it| sdk::begin_span(domain, name.name(), it, Some(&parent))));
        if kind != 1 {
            span.annotate(py, Annotation::Amendment(Amendment::Kind(kind)));
        }
        links.into_iter().for_each(|other| span.add_link(py, other, &Fields::default()));
        Ok(span)
    }

    fn annotate(&self, py: Python<'_>, annotation: Annotation<'_>) {
        self.open.get(py).borrow().as_ref().inspect(|open| sdk::annotate_span(open, annotation));
    }

    fn add_link(&self, py: Python<'_>, other: SpanContext, fields: &Fields) {
        if other.valid().is_some() {
            fields.lend(|it| self.annotate(py, Annotation::Link(Name::inline(b""), other, it)));
        }
    }
}

fn read_kind(kind: &Bound<'_, PyAny>) -> PyResult<u8> {
    let found = (1..).zip(KINDS).find(|(_, name)| kind.eq(name).unwrap_or(false));
    let error =
        || PyValueError::new_err(format!("kind must be one of {}, not {kind:?}", KINDS.join(", ")));
    found.map(|(number, _)| number).ok_or_else(error)
}

#[pymethods]
impl Span {
    /// Ends it. Later calls do nothing.
    fn end(&self, py: Python<'_>) {
        self.open.get(py).take();
    }

    /// Makes it the parent of markers and kernels inside a `with` block, which does not end it.
    fn current(&self, py: Python<'_>) -> PyResult<TaskRef> {
        let task = TaskRef::new(py, &NO_DOMAIN)?;
        let arguments = Arguments::new(intern!(py, "").clone().unbind());
        task.set_arguments(Arguments { parent: Some(self.context), ..arguments });
        Ok(task)
    }

    /// Adds fields, or replaces those with these keys.
    #[pyo3(signature = (**fields))]
    fn record(&self, py: Python<'_>, fields: Option<&Bound<'_, PyDict>>) {
        Fields::from_keywords(fields).lend(|it| self.annotate(py, Annotation::Fields(it)));
    }

    /// Adds an event.
    #[pyo3(signature = (name, /, **fields))]
    fn event(&self, name: &Bound<'_, PyString>, fields: Option<&Bound<'_, PyDict>>) {
        let (py, name) = (name.py(), Label::new(name));
        Fields::from_keywords(fields)
            .lend(|it| self.annotate(py, Annotation::Event(name.name(), it)));
    }

    /// Adds a link to anything that `parent=` accepts.
    #[pyo3(signature = (other, /, **fields))]
    fn link(&self, other: &Bound<'_, PyAny>, fields: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        self.add_link(other.py(), parent::read(other)?, &Fields::from_keywords(fields));
        Ok(())
    }

    /// Sets its status to error, from a message or an exception.
    #[pyo3(signature = (error, /))]
    fn fail(&self, error: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = error.py();
        let message = if error.is_instance_of::<PyBaseException>() {
            let (message, event) = describe_exception(error)?;
            event.lend(|it| self.annotate(py, it));
            message
        } else {
            let text = error.cast::<PyString>();
            let text =
                text.map_err(|_| PyTypeError::new_err("fail() takes a str or an exception"))?;
            text.to_string_lossy().into_owned()
        };
        self.open.get(py).borrow().as_ref().inspect(|open| open.fail(message));
        Ok(())
    }

    /// Its W3C traceparent, or None while nothing is recorded.
    #[getter]
    fn traceparent(&self) -> Option<String> {
        self.context.valid().map(|context| context.to_string())
    }

    /// Its W3C tracestate, or None if it has none.
    #[getter]
    fn tracestate(&self) -> Option<String> {
        self.context.tracestate()
    }
}

/// Stands for a span of another process of this server. Its children here are parts of its request.
#[pyfunction]
pub fn continued(parent: &Bound<'_, PyAny>) -> PyResult<Span> {
    let context = SpanContext { remote: false, continues_request: true, ..parent::read(parent)? };
    Ok(Span { open: UnderGil::default(), context })
}

/// Offers the current span to OpenVINO's next inference as its parent, or to all until it ends.
#[pyfunction]
#[pyo3(signature = (*, to_all = false))]
pub fn handoff(py: Python<'_>, to_all: bool) -> Span {
    let parent = parent::current(py).unwrap_or_default();
    Span::of(if to_all { sdk::standing_handoff(&parent) } else { sdk::skip_handoff(Some(&parent)) })
}

#[pyfunction]
pub fn rename(span: &Span, name: &Bound<'_, PyString>) {
    span.annotate(name.py(), Annotation::Amendment(Amendment::Name(Label::new(name).name())));
}

/// Moves a span's start so many nanoseconds back.
#[pyfunction]
pub fn backdate(py: Python<'_>, span: &Span, ns: u64) {
    span.annotate(py, Annotation::Amendment(Amendment::Backdate(ns)));
}

/// Ends a span so that it is never exported.
#[pyfunction]
pub fn discard(py: Python<'_>, span: &Span) {
    span.annotate(py, Annotation::Amendment(Amendment::Discard));
    span.end(py);
}

/// Ends a span as the copy of one of OpenTelemetry's, with these Unix times.
#[pyfunction]
pub fn end_as_copy(span: &Span, original: &Bound<'_, PyAny>, time: [u64; 2]) -> PyResult<()> {
    let amendment = parent::read(original)?.valid().map(|it| Amendment::Import(it, time));
    span.annotate(original.py(), Annotation::Amendment(amendment.unwrap_or(Amendment::Discard)));
    span.end(original.py());
    Ok(())
}

/// Links a step to its members that only decode, and returns the ids of the others. `tokens` has each
/// member's by its id, and `decoding` the spans by the same ids. This runs for each token.
#[pyfunction]
pub fn link_decoding<'py>(
    step: &Span,
    tokens: &Bound<'py, PyDict>,
    decoding: &Bound<'py, PyDict>,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    static NAMES: [NameSite; 2] = [const { NameSite::new() }; 2];
    let (reason, key) = (NAMES[0].fixed("member"), NAMES[1].fixed("kernspan.batch.tokens"));
    let mut others = Vec::new();
    for (id, count) in tokens {
        let Some(member) = decoding.get_item(&id)? else {
            others.push(id);
            continue;
        };
        let fields = [(key, Value::Int(count.extract()?))];
        if let Some(member) = member.cast_exact::<Span>()?.get().context.valid() {
            step.annotate(tokens.py(), Annotation::Link(reason, member, &fields));
        }
    }
    Ok(others)
}
