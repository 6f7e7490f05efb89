//! `kernspan._core`, the compiled half of the Python package. `_core.pyi` has its types.

mod arguments;
mod batch;
mod call;
mod chain;
mod class;
mod contexts;
mod domain;
mod event_loop;
mod fields;
mod generators;
mod gil;
mod hook;
mod lifecycle;
mod modules;
mod names;
mod parent;
mod propagation;
mod service;
mod session;
mod signals;
mod span;
mod span_state;
mod stalls;
mod streams;
#[cfg_attr(not(target_os = "linux"), path = "system_unsupported.rs")]
mod system;
mod task;
mod template;
mod thread;
mod thread_end;
mod tokens;
mod variables;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _core {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::batch::Member;
    #[pymodule_export]
    use crate::domain::{Domain, has_domains, own_domain};
    #[pymodule_export]
    use crate::event_loop::{
        add_callback, begin_following, copy_context, create_task, finalize_generator,
        resume_reading, run_handle, run_loop, schedule,
    };
    #[pymodule_export]
    use crate::hook::{Hook, method_class};
    #[pymodule_export]
    use crate::lifecycle::{fail, record, traceparent_of};
    #[pymodule_export]
    use crate::modules::call_module;
    #[pymodule_export]
    use crate::parent::{keep, lend_parent, traceparent, tracestate};
    #[pymodule_export]
    use crate::propagation::{carry, follow, innermost, publish_always, rejoin, switch};
    #[pymodule_export]
    use crate::service::set_resource;
    #[pymodule_export]
    use crate::session::{
        Measurement, Report, Session, command, drain, is_on, join, name_thread, pause, resume,
    };
    #[pymodule_export]
    use crate::span::{
        Span, backdate, continued, discard, end_as_copy, handoff, link_decoding, rename,
    };
    #[pymodule_export]
    use crate::stalls::{
        start_thread, time_collection, time_compilation, wants_stalls, watch_stalls,
    };
    #[pymodule_export]
    use crate::streams::{TimedTask, timed, times_streams};
    #[pymodule_export]
    use crate::template::{Template, arguments_of};
    #[pymodule_export]
    use crate::tokens::{TokenTimes, note_usual_tokens};
    #[pymodule_export]
    use crate::variables::watch_opentelemetry;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        module.add("Task", crate::class::task_class(module.py())?)?;
        crate::variables::create(module.py())?;
        crate::domain::add_task_method(module.py())
    }
}

/// A function of the package's `_support` module.
fn support<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("kernspan._support")?.getattr(name)
}
