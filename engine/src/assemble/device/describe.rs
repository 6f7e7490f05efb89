//! The names and attributes of device spans.

use kernspan_model::kernel::{self, KernelClass};
use kernspan_model::keys::{API_SCOPE, GPU_SCOPE};
use kernspan_model::{Span, Text, Value, intern, keys};
use kernspan_probe::{CallRole, DeviceCall, DeviceOp, DeviceWork, KernelShape, Name, SyncObjects};
use rustc_hash::FxHashMap;

use super::kernel_name::short_name;
use super::operation::operation;
use crate::names::Names;

#[derive(Clone, Default)]
pub(super) struct Label {
    pub name: Text,
    /// What the vendor called it, if that differs.
    symbol: Option<Text>,
    operation: Option<Text>,
    /// Whether its name is that of a collective's kernel.
    pub is_collective: bool,
}

impl Label {
    fn of_kernel(symbol: Text, keep: fn(&str) -> Text) -> Self {
        let name = keep(&short_name(&symbol));
        Self {
            operation: operation(&symbol, &name).map(|it| keep(&it)),
            is_collective: KernelClass::of(&name, "") == KernelClass::Collective,
            symbol: (name != symbol).then_some(symbol),
            name,
        }
    }

    /// As an explanation names it.
    pub fn title(&self) -> Text {
        kernel::row_title(kernel::row(&self.name, self.operation.as_ref()))
    }
}

#[derive(Default)]
pub(super) struct Describer {
    kernels: FxHashMap<u32, Label>,
}

impl Describer {
    pub fn label(&mut self, work: &DeviceWork, name: Name<'_>, names: &Names) -> Label {
        let full = names.text(name);
        match work.op {
            DeviceOp::Kernel if names.by_id(name.id).is_some() => self
                .kernels
                .entry(name.id)
                .or_insert_with(|| Label::of_kernel(full, intern))
                .clone(),
            DeviceOp::Kernel => Label::of_kernel(full, |it| it.to_owned().into()),
            _ => Label { name: full, ..Label::default() },
        }
    }
}

pub(super) fn work(
    span: &mut Span,
    work: &DeviceWork,
    label: Label,
    launch_ns: u64,
    names: &Names,
) {
    let op = match work.op {
        DeviceOp::Kernel => "kernel",
        DeviceOp::Copy => "copy",
        DeviceOp::Fill => "fill",
        DeviceOp::Graph => "graph",
        DeviceOp::Step => keys::STEP_OP,
    };
    let api = work.api.info();
    (span.scope, span.name, span.thread) = (GPU_SCOPE.into(), label.name, 0);
    // A closure is not inlined here, and passing it values took a seventh of the engine's time.
    macro_rules! add {
        ($key:expr, $value:expr) => {
            span.attributes.push((Text::Borrowed($key), $value))
        };
    }
    let int = |number: u32| Value::Int(number.into());
    add!(keys::GPU_OP, Value::Text(op.into()));
    add!(keys::GPU_API, Value::Text(api.name.into()));
    add!(keys::GPU_DEVICE_INDEX, int(work.device));
    for (key, id) in
        [keys::GPU_DEVICE_NAME, keys::GPU_DEVICE_UUID].into_iter().zip(work.device_names)
    {
        if let Some(text) = names.by_id(id) {
            add!(key, Value::Text(text.clone()));
        }
    }
    add!(keys::GPU_CONTEXT_ID, int(work.context));
    add!(keys::GPU_STREAM_ID, int(work.stream));
    if let Some(queue) = work.queue {
        add!(keys::GPU_QUEUE_ID, int(queue));
    }
    match work.op {
        DeviceOp::Step => add!(keys::GPU_LAUNCH_DURATION_NS, work.launch_duration_ns.into()),
        _ => add!(keys::GPU_CORRELATION_ID, int(work.correlation)),
    }
    add!(keys::GPU_QUEUE_DELAY_NS, work.start_ns.saturating_sub(launch_ns).into());
    if work.bytes != 0 {
        add!(keys::GPU_BYTES, work.bytes.into());
    }
    if work.graph != 0 {
        add!(keys::GPU_GRAPH_ID, int(work.graph));
    }
    if work.shape != KernelShape::default() {
        add!(keys::GPU_GRID, Value::Triple(work.shape.grid));
        add!(keys::GPU_BLOCK, Value::Triple(work.shape.block));
    }
    if api.reports_resources && work.op == DeviceOp::Kernel {
        add!(keys::GPU_KERNEL_REGISTERS, int(work.shape.registers));
        add!(keys::GPU_KERNEL_SHARED_MEMORY_BYTES, int(work.shape.shared_memory));
    }
    if let Some(symbol) = label.symbol {
        add!(keys::GPU_KERNEL_SYMBOL, Value::Text(symbol));
    }
    if let Some(operation) = label.operation {
        add!(keys::GPU_KERNEL_OPERATION, Value::Text(operation));
    }
    if work.is_in_window {
        add!(keys::IN_WINDOW, Value::Bool(true));
    }
}

pub(super) fn call(span: &mut Span, call: &DeviceCall, name: Text) {
    (span.scope, span.name, span.thread) = (API_SCOPE.into(), name, call.thread);
    span.attributes.push((keys::GPU_CALL.into(), Value::Text(call.role.name().into())));
    span.attributes.push((keys::GPU_CORRELATION_ID.into(), Value::Int(call.correlation.into())));
    if call.role == CallRole::Poll {
        span.attributes
            .push((keys::GPU_CALL_COUNT.into(), Value::Int(i64::from(call.repeats) + 1)));
    }
    if call.objects.context != 0 {
        let SyncObjects { context, stream, event } = call.objects;
        let ids = [
            (keys::GPU_CONTEXT_ID, Some(context)),
            (keys::GPU_STREAM_ID, stream),
            (keys::GPU_EVENT_ID, event),
        ];
        let ids =
            ids.into_iter().filter_map(|(key, id)| Some((key.into(), Value::Int(id?.into()))));
        span.attributes.extend(ids);
    }
    if call.is_in_window {
        span.attributes.push((keys::IN_WINDOW.into(), Value::Bool(true)));
    }
}
