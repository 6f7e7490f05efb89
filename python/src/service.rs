//! What `_service.py` tells the engine of the process.

use kernspan_probe::process;
use kernspan_probe::resource::Source;
use pyo3::prelude::*;

/// Replaces the resource attributes from OpenTelemetry's SDK, or else those from `init()`.
#[pyfunction]
#[pyo3(signature = (attributes, /, *, from_sdk))]
pub fn set_resource(attributes: Vec<(String, String)>, from_sdk: bool) {
    process::set_resource(
        if from_sdk { Source::OpenTelemetry } else { Source::Arguments },
        &attributes,
    );
}
