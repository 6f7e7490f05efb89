//! The standard names of phases. Dashboards and tools look for these, so prefer them to your own.

/// Reading a model and its weights.
pub const LOAD: &str = "load";
/// Compiling a model or its kernels for a device.
pub const COMPILE: &str = "compile";
/// A request's wait for its turn.
pub const QUEUE: &str = "queue";
/// Turning a request into tensors.
pub const PREPROCESS: &str = "preprocess";
/// One run of a model.
pub const INFERENCE: &str = "inference";
/// Processing a prompt, up to the first token.
pub const PREFILL: &str = "prefill";
/// Generating tokens.
pub const DECODE: &str = "decode";
/// Turning tensors into a response.
pub const POSTPROCESS: &str = "postprocess";
/// The host's work before an operator can run: shapes, memory and arguments.
pub const OPERATOR_PREPARATION: &str = "operator preparation";
/// Handing an operator to the device.
pub const OPERATOR_SUBMISSION: &str = "operator submission";
