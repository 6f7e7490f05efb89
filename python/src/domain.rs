//! Domains, which make markers.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kernspan::__private as sdk;
use kernspan_probe::{SpanContext, Value};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyType};
use pyo3::{Borrowed, ffi};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::arguments::Arguments;
use crate::batch::Member;
use crate::call::{call, entry, with_pyo3};
use crate::fields::{Fields, Read};
use crate::gil::UnderGil;
use crate::names::{self, Label};
use crate::parent::{self, PARENT};
use crate::span::Span;
use crate::task::TaskRef;
use crate::thread;

static DOMAINS: UnderGil<RefCell<FxHashMap<&'static str, &'static kernspan::Domain>>> =
    UnderGil::new(RefCell::new(FxHashMap::with_hasher(FxBuildHasher)));

static HAS_DOMAINS: AtomicBool = AtomicBool::new(false);

/// Whether the program has made a domain, and so has markers of its own.
#[pyfunction]
pub fn has_domains() -> bool {
    HAS_DOMAINS.load(Relaxed)
}

/// A domain of an integration's, which does not count as the program's.
#[pyfunction]
pub fn own_domain(py: Python<'_>, name: &str) -> Domain {
    let mut domains = DOMAINS.get(py).borrow_mut();
    Domain(domains.get(name).copied().unwrap_or_else(|| {
        let domain = &*Box::leak(Box::new(sdk::new_domain(name.to_owned().leak())));
        domains.insert(domain.name(), domain);
        domain
    }))
}

/// A group of markers: an OpenTelemetry scope, and an ITT and NVTX domain.
///
/// Name it `<project>::phases[::<device>::<name>]` or `<project>::op[::<device>]`.
#[pyclass(frozen, module = "kernspan")]
pub struct Domain(pub &'static kernspan::Domain);

impl Domain {
    fn is_wanted(&self) -> bool {
        sdk::is_on() && sdk::is_wanted(self.0)
    }
}

#[pymethods]
impl Domain {
    #[new]
    #[pyo3(signature = (name, /))]
    fn new(py: Python<'_>, name: &str) -> PyResult<Self> {
        if name.is_empty() {
            return Err(PyValueError::new_err("a domain needs a name, such as \"llm::op::gpu\""));
        }
        if !HAS_DOMAINS.swap(true, Relaxed) {
            call(&py.import("kernspan._integrations")?.getattr("update")?, (), None)?;
        }
        Ok(own_domain(py, name))
    }

    /// Its name.
    #[getter]
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("Domain({})", PyString::new(py, self.name()).repr()?))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (&'static str,)) {
        (py.get_type::<Self>(), (self.name(),))
    }

    /// Begins a span that is tied to no block of code and no thread.
    #[pyo3(
        signature = (name, /, **keywords),
        text_signature = "($self, name, /, *, parent=..., kind='internal', links=(), **fields)"
    )]
    fn span(
        &self,
        name: &Bound<'_, PyString>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Span> {
        Span::begin(self.0, name, keywords)
    }

    /// Adds an event to the current marker. With none, it becomes a span of zero duration.
    #[pyo3(signature = (name, /, **fields))]
    fn event(&self, name: &Bound<'_, PyString>, fields: Option<&Bound<'_, PyDict>>) {
        if self.is_wanted() {
            let (label, fields) = (Label::new(name), Fields::from_keywords(fields));
            let add = || fields.lend(|fields| sdk::event(self.0, label.name(), fields, None));
            thread::with(name.py(), |view| view.under_target(add));
        }
    }

    /// Sets a counter to a value.
    #[pyo3(signature = (name, value, /))]
    fn counter(&self, name: &Bound<'_, PyString>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        match Read::new(value) {
            Some(Read::Scalar(_)) if !self.is_wanted() => {}
            Some(Read::Scalar(Value::Int(count))) => {
                sdk::sample(self.0, Label::new(name).name(), count)
            }
            _ => {
                let number = value.extract::<f64>()?;
                if self.is_wanted() {
                    sdk::sample(self.0, Label::new(name).name(), number);
                }
            }
        }
        Ok(())
    }

    /// Begins a `queue` marker, which ends at the request's first batch step.
    ///
    /// The request is the current span, unless `parent` names another.
    #[pyo3(signature = (**parent), text_signature = "($self, /, *, parent=...)")]
    fn queued(&self, py: Python<'_>, parent: Option<&Bound<'_, PyDict>>) -> PyResult<Member> {
        let mut request = None;
        for (key, value) in parent.into_iter().flatten() {
            if !key.eq(PARENT)? {
                return Err(PyTypeError::new_err(format!("queued() has no argument {key:?}")));
            }
            request = Some(parent::read(&value)?);
        }
        let request = request.or_else(|| parent::current(py)).and_then(sdk::context_from);
        Ok(Member(kernspan::Member::queued(self.0, request)))
    }

    /// Makes the task of one step that serves many requests.
    ///
    /// It is a trace of its own. Each member's trace gets a span that links to it.
    #[pyo3(signature = (name, members, /, **fields))]
    fn batch(
        &self,
        name: Py<PyString>,
        members: &Bound<'_, PyAny>,
        fields: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<TaskRef> {
        let member = |item: PyResult<Bound<'_, PyAny>>| parent::read_member(&item?);
        let fields =
            fields.into_iter().flatten().map(|(key, value)| (key.unbind(), value.unbind()));
        let task = TaskRef::new(members.py(), self.0)?;
        task.set_arguments(Arguments {
            name,
            fields: fields.collect(),
            parent: Some(SpanContext::NONE),
            members: members.try_iter()?.map(member).collect::<PyResult<_>>()?,
        });
        Ok(task)
    }
}

/// `Domain.task` is written by hand, since PyO3 would make a dict of its keywords.
pub fn add_task_method(py: Python<'_>) -> PyResult<()> {
    let definition = Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: c"task".as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: task_method },
        ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
        ml_doc: c"task($self, name, /, *, parent=..., **fields)\n--\n\n\
            Makes a marker, for `with` or as a decorator.\n\n\
            `parent` replaces the current span. None starts a new trace."
            .as_ptr(),
    }));
    let class = py.get_type::<Domain>();
    // SAFETY: the definition lasts for ever, and the call returns a new reference or an error.
    let method = unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyDescr_NewMethod(class.as_type_ptr(), definition))
    };
    class.setattr("task", method?)
}

unsafe extern "C" fn task_method(
    domain: *mut ffi::PyObject,
    words: *const *mut ffi::PyObject,
    positional: ffi::Py_ssize_t,
    keys: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: Python calls a method attached, with an instance of its class, null or a tuple of
    // keywords, and one live object for each argument.
    unsafe {
        entry(|py| {
            if positional != 1 {
                return Err(PyTypeError::new_err(
                    "task() takes a name, and then fields by keyword",
                ));
            }
            let count = if keys.is_null() { 0 } else { ffi::Py_SIZE(keys) };
            let keyword = |index| {
                let key = Borrowed::from_ptr(py, ffi::PyTuple_GetItem(keys, index));
                (key, Borrowed::from_ptr(py, *words.offset(1 + index)))
            };
            let domain = Borrowed::from_ptr(py, domain).cast_unchecked::<Domain>();
            let (task, name) = (TaskRef::new(py, domain.get().0)?, Borrowed::from_ptr(py, *words));
            if fill_quickly(&task, &name, (0..count).map(keyword)).is_none() {
                with_pyo3(py, || fill(&task, &name, (0..count).map(keyword)))?;
            }
            Ok(task.into_ptr())
        })
    }
}

type Keyword<'a> = (Borrowed<'a, 'a, PyAny>, Borrowed<'a, 'a, PyAny>);

#[inline(always)]
fn fill_quickly<'a>(
    task: &TaskRef,
    name: &Bound<'_, PyAny>,
    keywords: impl Iterator<Item = Keyword<'a>>,
) -> Option<()> {
    task.name.set(names::quick(name)?);
    let mut fields = task.fields.borrow_mut();
    for (key, value) in keywords {
        let key = names::quick(&key).filter(|key| key.text != PARENT.as_bytes())?;
        fields.add(key, &value).then_some(())?;
    }
    Some(())
}

fn fill<'a>(
    task: &TaskRef,
    name: &Bound<'_, PyAny>,
    keywords: impl Iterator<Item = Keyword<'a>>,
) -> PyResult<()> {
    let name = name.cast().map_err(|_| PyTypeError::new_err("a task's name must be a str"))?;
    let mut arguments = Arguments::new(name.clone().unbind());
    for (key, value) in keywords {
        if key.eq(PARENT)? {
            arguments.parent = Some(parent::read(&value)?);
        } else {
            arguments.fields.push((key.to_owned().unbind(), value.to_owned().unbind()));
        }
    }
    task.set_arguments(arguments);
    Ok(())
}
