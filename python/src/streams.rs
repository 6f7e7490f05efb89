//! Tasks that are also timed on a CUDA stream.

use std::cell::Cell;

use kernspan_probe::stream_timer::{self, StreamTimer};
use pyo3::exceptions::PyException;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;

use crate::call::call;
use crate::gil::UnderGil;
use crate::signals::try_call;
use crate::task::TaskRef;

/// So many modules are searched for a parameter. They may refer to each other.
const MAX_MODULES: u32 = 100;

/// Whether [`TimedTask`] would time anything, so that a stream is worth looking up.
#[pyfunction]
pub fn times_streams() -> bool {
    stream_timer::is_on()
}

fn call_method<'py>(
    object: &Bound<'py, PyAny>,
    name: &Bound<'py, PyString>,
) -> PyResult<Bound<'py, PyAny>> {
    call(&object.getattr(name)?, (), None)
}

/// PyTorch's current device on this thread, and the handle of its current stream. It never starts CUDA.
fn current(py: Python<'_>) -> Option<(usize, usize)> {
    static FUNCTIONS: PyOnceLock<[Py<PyAny>; 2]> = PyOnceLock::new();
    let look_up = || {
        let modules = py.import("sys").ok()?.getattr("modules").ok()?;
        let [cuda, core] = ["torch.cuda", "torch._C"].map(|name| modules.get_item(name).ok());
        try_call(&cuda?.getattr(intern!(py, "is_initialized")).ok()?, ())?
            .is_truthy()
            .ok()?
            .then_some(())?;
        let function = |name| Some(core.as_ref()?.getattr(name).ok()?.unbind());
        Some([function("_cuda_getDevice")?, function("_cuda_getCurrentRawStream")?])
    };
    let [device, stream] = FUNCTIONS.get_or_try_init(py, || look_up().ok_or(())).ok()?;
    let device = call(device.bind(py), (), None).ok()?.extract().ok()?;
    Some((device, call(stream.bind(py), (device,), None).ok()?.extract().ok()?))
}

/// The stream to time a call of a PyTorch module on. A module is taken to run where its first parameter is.
/// That must be the current device, since a default stream's handle does not say which device it is on.
pub fn of_module(module: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
    let (py, mut visits) = (module.py(), MAX_MODULES);
    if !stream_timer::is_on() {
        return Ok(None);
    }
    let place = match device_of(module, &mut visits) {
        // Such as the `KeyboardInterrupt` of a signal's handler.
        Err(error) if !error.is_instance_of::<PyException>(py) => return Err(error),
        place => place.ok().flatten().and_then(|it| usize::try_from(it).ok()),
    };
    Ok(place.and_then(|place| current(py).filter(|it| it.0 == place)).map(|(_, stream)| stream))
}

/// Unlike `parameters()`, this runs no Python code for a plain module, and so no signal's handler.
fn device_of(module: &Bound<'_, PyAny>, visits: &mut u32) -> PyResult<Option<isize>> {
    let py = module.py();
    let values = |name| call_method(&module.getattr(name)?, intern!(py, "values"))?.try_iter();
    let is_given = |it: &PyResult<Bound<'_, PyAny>>| !it.as_ref().is_ok_and(|it| it.is_none());
    if let Some(parameter) = values(intern!(py, "_parameters"))?.find(is_given) {
        return call_method(&parameter?, intern!(py, "get_device"))?.extract();
    }
    for child in values(intern!(py, "_modules"))?.filter(is_given) {
        let Some(left) = visits.checked_sub(1) else { break };
        *visits = left;
        if let Some(device) = device_of(&child?, visits)? {
            return Ok(Some(device));
        }
    }
    Ok(None)
}

/// For an integration: times a task on one of PyTorch's streams, or else on its current one. A step that
/// is not traced has no task, and still needs this, so that CUPTI is not detached while it launches.
#[pyfunction]
#[pyo3(signature = (task, stream = None, /))]
pub fn timed(
    py: Python<'_>,
    task: Option<TaskRef>,
    stream: Option<&Bound<'_, PyAny>>,
) -> TimedTask {
    let stream = match stream {
        _ if !stream_timer::is_on() => None,
        Some(it) => it.getattr(intern!(py, "cuda_stream")).and_then(|it| it.extract()).ok(),
        None => current(py).map(|(_, stream)| stream),
    };
    TimedTask { task, stream, _owner: None, timer: UnderGil::default() }
}

/// For a task that has just been entered. With no stream, nothing is timed.
pub fn timer(task: Option<&TaskRef>, stream: Option<usize>) -> Option<StreamTimer> {
    let is_recorded = task.is_some_and(|task| task.is_open());
    // SAFETY: as for `ctypes`, Python code answers for the handle that it gives, and for keeping it.
    stream.and_then(|stream| unsafe { StreamTimer::begin(stream, is_recorded) })
}

/// What `Task.on_cuda_stream` returns, for `with`.
#[pyclass(frozen, module = "kernspan._core")]
pub struct TimedTask {
    task: Option<TaskRef>,
    stream: Option<usize>,
    /// The object that the handle came from, which may destroy the stream when it is dropped.
    _owner: Option<Py<PyAny>>,
    timer: UnderGil<Cell<Option<StreamTimer>>>,
}

#[pymethods]
impl TimedTask {
    #[new]
    #[pyo3(signature = (task, stream, owner, /))]
    fn new(task: TaskRef, stream: usize, owner: Py<PyAny>) -> Self {
        Self {
            task: Some(task),
            stream: Some(stream),
            _owner: Some(owner),
            timer: UnderGil::default(),
        }
    }

    fn __enter__(&self, py: Python<'_>) -> PyResult<Option<TaskRef>> {
        self.task.iter().try_for_each(|task| task.enter(py))?;
        self.timer.get(py).set(timer(self.task.as_ref(), self.stream));
        Ok(self.task.clone())
    }

    #[pyo3(signature = (_kind, error, _traceback, /))]
    fn __exit__(
        &self,
        _kind: &Bound<'_, PyAny>,
        error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) {
        drop(self.timer.get(error.py()).take());
        self.task.iter().for_each(|task| task.exit(error));
    }
}
