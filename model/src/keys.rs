//! Every scope name and attribute key that kernspan writes or reads. They are public names, and last.

/// The scope of device work.
pub const GPU_SCOPE: &str = "kernspan.gpu";
/// The scope of calls of a vendor's API.
pub const API_SCOPE: &str = "kernspan.api";
/// The scope of spans that each hold some samples of the counter that they are named after.
pub const COUNTER_SCOPE: &str = "kernspan.counters";
/// The name of the events of such a span.
pub const SAMPLE: &str = "sample";
/// On such an event: the counter's value, an integer or a float.
pub const SAMPLE_VALUE: &str = "value";
/// On such a span: the counter's domain, if it has one. On a metric's point: the marker's.
pub const COUNTER_DOMAIN: &str = "kernspan.domain";

/// The name of `thread.id`, on the outermost spans of a thread that has been given one.
pub const THREAD_NAME: &str = "thread.name";
/// True on a marker that is tied to no thread, and so need not nest with those of `thread.id`.
pub const ASYNC: &str = "kernspan.async";
/// With a cause's key, on a resource that has no spans: so many more are missing from the file.
pub const DROPPED_PREFIX: &str = "kernspan.dropped.";
/// On a resource with no spans, at the start of a rotated file: how many spans came before it.
pub const PART_EARLIER_SPANS: &str = "kernspan.part.earlier_spans";
/// On a resource with no spans, at the end of a file: the recording goes on in another.
pub const PART_CONTINUED: &str = "kernspan.part.continued";
/// On a metric's point: the name of the marker or the kernel.
pub const NAME: &str = "kernspan.name";
/// On a metric's point: why spans were dropped, or the kind of a stall or of a slow request's cause.
pub const CAUSE: &str = "kernspan.cause";
/// True on the point that stands for all series past the limit.
pub const METRIC_OVERFLOW: &str = "otel.metric.overflow";
/// On a link: why it is there.
pub const LINK: &str = "kernspan.link";

/// The scope of a span that stands in for a batch step in a member's trace.
pub const BATCH_SCOPE: &str = "kernspan.batch";
/// On such a span: how many steps in a row it stands for, if more than one.
pub const BATCH_STEPS: &str = "kernspan.batch.steps";
/// On a step that counts tokens, and on its stand-ins: how many members it has.
pub const BATCH_MEMBERS: &str = "kernspan.batch.members";
/// On such a step: how many tokens it computes. On a link to a member, or a stand-in: that member's.
pub const BATCH_TOKENS: &str = "kernspan.batch.tokens";
/// On such a step: how many of its tokens are prefill. On a link to a member: the size of that
/// member's whole prefill, of which the step may compute only a chunk.
pub const PREFILL_TOKENS: &str = "kernspan.batch.prefill_tokens";
/// On a link to a member: [`PREFILL`], [`RECOMPUTE`] or [`FINISHED`]. With none, it decodes.
pub const BATCH_PHASE: &str = "kernspan.batch.phase";
/// On a step that overlaps its neighbours: the start and the end of its turn, from its own start.
pub const BATCH_TURN: &str = "kernspan.batch.turn_ns";
/// On a stand-in: how much of its time went to the prefills of other requests.
pub const MATE_NS: &str = "kernspan.batch.mate_ns";
/// On a stand-in: the size of the largest of those prefills.
pub const MATE_TOKENS: &str = "kernspan.batch.mate_tokens";
/// The reason of a link to the request that is to blame for a delay.
pub const CULPRIT_LINK: &str = "culprit";
/// The reason of a step's link to a member.
pub const MEMBER_LINK: &str = "member";
/// The reason of a stand-in's link to its step.
pub const STEP_LINK: &str = "step";

/// The phase in which a request waits for its first step.
pub const QUEUE: &str = "queue";
/// The name of a stand-in for a step that computes the member's prompt.
pub const PREFILL: &str = "prefill";
/// The name of a stand-in for a step that makes the member's next token.
pub const DECODE: &str = "decode";
/// The phase in which a request has lost its place in the batch.
pub const PREEMPTED: &str = "preempted";
/// The name of a stand-in for a step that computes again what a preemption threw away.
pub const RECOMPUTE: &str = "recompute";
/// The name of a stand-in for a step that the request waited behind, and was no member of.
pub const BEHIND_STEP: &str = "behind a step";
/// The phase of a member that had ended before the step's turn. It gets no stand-in.
pub const FINISHED: &str = "finished";

/// On a span of one generation: what kind it is.
pub const GEN_AI_OPERATION: &str = "gen_ai.operation.name";
/// On such a span: how many of its input tokens came from a cache.
pub const CACHED_TOKENS: &str = "gen_ai.usage.cache_read.input_tokens";
/// On such a span: the seconds from its start to its first token.
pub const TIME_TO_FIRST_TOKEN: &str = "gen_ai.response.time_to_first_chunk";
/// On such a span: the longest time between two of its tokens.
pub const LONGEST_GAP: &str = "kernspan.longest_gap_ns";
/// On such a span: when that gap began, from the span's start.
pub const LONGEST_GAP_OFFSET: &str = "kernspan.longest_gap_offset_ns";
/// On such a span, if batch steps serve it: how often it was preempted.
pub const PREEMPTIONS: &str = "kernspan.preemptions";
/// On the same: its share of its steps' device time, by tokens.
pub const GPU_SHARE: &str = "kernspan.gpu_share_ns";

/// The scope of [stalls](crate::stall) of the host.
pub const HOST_SCOPE: &str = "kernspan.host";
/// On a stall: a few words that stalls of one origin share.
pub const STALL_REASON: &str = "kernspan.stall.reason";
/// On a stall: what else is known, such as the file that was read.
pub const STALL_DETAIL: &str = "kernspan.stall.detail";
/// On a stall: how much of the span's time it took.
pub const STALL_NS: &str = "kernspan.stall.ns";
/// On a stall that is the sum of short ones: how many.
pub const STALL_COUNT: &str = "kernspan.stall.count";
/// True on each span of one stall but the first, where it delayed several.
pub const STALL_SHARED: &str = "kernspan.stall.shared";
/// On a stall: a sampled stack.
pub const STACK: &str = "code.stacktrace";

/// The scope of [windows](crate::window).
pub const WINDOW_SCOPE: &str = "kernspan.windows";
/// The name of a window's span.
pub const WINDOW: &str = "window";
/// On a window: `baseline`, `slow` or `capture`.
pub const WINDOW_REASON: &str = "kernspan.window.reason";
/// On a window: how long attaching and detaching took.
pub const WINDOW_STALL_NS: &str = "kernspan.window.stall_ns";
/// On a window that found a slow kernel: its name.
pub const WINDOW_KERNEL: &str = "kernspan.window.kernel";
/// On the same: the name of the steps that it is in.
pub const WINDOW_STEP: &str = "kernspan.window.step";
/// On the same: its time in each of those.
pub const WINDOW_KERNEL_NS: &str = "kernspan.window.kernel_ns";
/// On the same: that time in the baseline.
pub const WINDOW_TYPICAL_NS: &str = "kernspan.window.typical_ns";
/// On the same: for how long the steps had been slow.
pub const WINDOW_SLOW_FOR_NS: &str = "kernspan.window.slow_for_ns";
/// True on device work and API calls that a window recorded, and on a step whose kernels it did.
pub const IN_WINDOW: &str = "kernspan.in_window";

/// True, and the first attribute, on the copy of a span that another SDK exports itself.
pub const IMPORTED: &str = "kernspan.imported";
/// True on a marker that is never folded, because another SDK exports a child of it.
pub const PINNED: &str = "kernspan.pinned";
/// True on a span whose parent, or whose extent, was inferred.
pub const INFERRED: &str = "kernspan.inferred";
/// The name of the roots of device work that has no marker.
pub const UNMARKED_ROOT: &str = "unmarked device work";

/// As a field or an event: the code asks for this span's request to be kept whole.
pub const KEEP: &str = "kernspan.keep";
/// On a request's root: why it was kept whole.
pub const KEPT: &str = "kernspan.kept";
/// On a request's root: the value of its size field, or a list if there are several.
pub const SIZE: &str = "kernspan.size";
/// On a request's root: a hash of the names of the markers beneath it, which may be folded.
pub const STRUCTURE: &str = "kernspan.structure";
/// On a request's root: how long its device work went on after it ended.
pub const OVERHANG: &str = "kernspan.overhang_ns";
/// On a slow request's root: its largest cause.
pub const SLOW_CAUSE: &str = "kernspan.slow.cause";
/// The event that tells a slow request's root of other device work, whose spans may be folded.
pub const OTHER_WORK: &str = "kernspan.other_work";
/// On such an event: the trace that the work belongs to.
pub const OTHER_WORK_TRACE: &str = "trace_id";
/// The sizes of a request by OpenTelemetry's conventions for generative AI.
pub const TOKEN_COUNTS: [&str; 2] = ["gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"];

/// `cuda`, `level_zero` or `opencl`.
pub const GPU_API: &str = "gpu.api";
/// What device work is: `kernel`, `copy`, `fill`, `graph` or [`STEP_OP`].
pub const GPU_OP: &str = "gpu.op";
/// All that a timed marker gave one stream, with any idle time in between.
pub const STEP_OP: &str = "step";
/// A step is named after its marker, with this at the end.
pub const STEP_SUFFIX: &str = " on GPU";
/// On a step: how long the host took to launch it.
pub const GPU_LAUNCH_DURATION_NS: &str = "gpu.launch_duration_ns";
/// The size of a copy or a fill.
pub const GPU_BYTES: &str = "gpu.bytes";
/// A kernel's blocks in three dimensions.
pub const GPU_GRID: &str = "gpu.grid";
/// The threads of one block in three dimensions.
pub const GPU_BLOCK: &str = "gpu.block";
/// What an API call is for; see [`CallKind`](crate::CallKind).
pub const GPU_CALL: &str = "gpu.call";
/// How many polls in a row one span stands for.
pub const GPU_CALL_COUNT: &str = "gpu.call.count";
/// The vendor's context.
pub const GPU_CONTEXT_ID: &str = "gpu.context.id";
/// Shared by an API call and the device work that it launched.
pub const GPU_CORRELATION_ID: &str = "gpu.correlation_id";
/// The device's number within its process and API.
pub const GPU_DEVICE_INDEX: &str = "gpu.device.index";
/// The device's product name.
pub const GPU_DEVICE_NAME: &str = "gpu.device.name";
/// The device's identity across processes.
pub const GPU_DEVICE_UUID: &str = "gpu.device.uuid";
/// The graph that the work belongs to.
pub const GPU_GRAPH_ID: &str = "gpu.graph.id";
/// The registers of each thread.
pub const GPU_KERNEL_REGISTERS: &str = "gpu.kernel.registers";
/// The shared memory of each block.
pub const GPU_KERNEL_SHARED_MEMORY_BYTES: &str = "gpu.kernel.shared_memory_bytes";
/// The kernel's name before demangling.
pub const GPU_KERNEL_SYMBOL: &str = "gpu.kernel.symbol";
/// What a kernel computes, where its name is shared by many operations, or ends in a hash.
pub const GPU_KERNEL_OPERATION: &str = "gpu.kernel.operation";
/// On a call: the event that it records, or waits for.
pub const GPU_EVENT_ID: &str = "gpu.event.id";
/// The hardware queue.
pub const GPU_QUEUE_ID: &str = "gpu.queue.id";
/// From the launch to the start of the work.
pub const GPU_QUEUE_DELAY_NS: &str = "gpu.queue_delay_ns";
/// The stream.
pub const GPU_STREAM_ID: &str = "gpu.stream.id";

/// On a [collective](crate::collective): such as `all_reduce`.
pub const COLLECTIVE_OPERATION: &str = "gpu.collective.operation";
/// On the same: its communicator's id, in hexadecimal.
pub const COMMUNICATOR: &str = "gpu.collective.communicator";
/// On the same: how many ranks that has.
pub const COMMUNICATOR_SIZE: &str = "gpu.collective.size";
/// On the same: the process's rank.
pub const RANK: &str = "gpu.collective.rank";
/// On the same: how many collectives the communicator had before it.
pub const SEQUENCE: &str = "gpu.collective.sequence";
/// On the same: the rank that arrived last.
pub const LAST_RANK: &str = "gpu.collective.last_rank";
/// On the same: how long it waited for that rank.
pub const RANK_WAIT_NS: &str = "gpu.collective.wait_ns";
/// On the same: how long after the first rank it arrived.
pub const RANK_LATE_NS: &str = "gpu.collective.late_ns";
/// The reason of its link to the last rank's span.
pub const LAST_RANK_LINK: &str = "last_rank";
/// The reason of that span's link to the first rank's.
pub const FIRST_RANK_LINK: &str = "first_rank";

/// On a sample of a [card](crate::card)'s other processes: the name of the busiest one that runs kernels.
pub const BUSY_PROCESS: &str = "process.executable.name";

/// True on a span that was cut down to fit in one message.
pub const ABRIDGED: &str = "kernspan.abridged";
/// How many spans were folded into this one.
pub const FOLDED_SPANS: &str = "kernspan.folded.spans";
/// How many of those were kernels.
pub const FOLDED_KERNELS: &str = "kernspan.folded.kernels";
/// The time of their device work.
pub const FOLDED_GPU_TIME_NS: &str = "kernspan.folded.gpu_time_ns";
/// The bytes that they copied.
pub const FOLDED_BYTES: &str = "kernspan.folded.bytes";
/// The names with the most device time among them.
pub const FOLDED_TOP_KERNELS: &str = "kernspan.folded.top_kernels";
/// True on device work whose marker is unknown.
pub const INCOMPLETE: &str = "kernspan.incomplete";
/// On a request's root: why it would have been kept, but for the rate limit.
pub const NOT_KEPT: &str = "kernspan.not_kept";
/// True on a span that never ended.
pub const UNFINISHED: &str = "kernspan.unfinished";
/// In a part of a split trace: the id of the whole trace.
pub const TRACE_ORIGIN: &str = "kernspan.trace.origin";
/// In a part of a split trace: its number.
pub const TRACE_PART: &str = "kernspan.trace.part";
/// The name of the root of each part of a split trace but the first.
pub const PART_ROOT: &str = "continuation";
/// The name of the span that links a part to the next.
pub const PART_FORWARD_LINK: &str = "continued in the linked trace";
/// The name of a span that stands in for an ancestor whose name is unknown.
pub const PART_PLACEHOLDER: &str = "parent";

/// On a resource: its host.
pub const HOST_NAME: &str = "host.name";
/// On a resource: its container's id.
pub const CONTAINER_ID: &str = "container.id";
/// On a resource: its container's name in the pod.
pub const K8S_CONTAINER_NAME: &str = "k8s.container.name";
/// On a resource: its pod's namespace.
pub const K8S_NAMESPACE_NAME: &str = "k8s.namespace.name";
/// On a resource: its pod's name.
pub const K8S_POD_NAME: &str = "k8s.pod.name";
/// On a resource: its pod's uid.
pub const K8S_POD_UID: &str = "k8s.pod.uid";
/// On a resource: its process id.
pub const PROCESS_PID: &str = "process.pid";
/// On a resource: its service.
pub const SERVICE_NAME: &str = "service.name";
/// On a resource: one instance of its service.
pub const SERVICE_INSTANCE_ID: &str = "service.instance.id";
/// On a resource: the language of the library that traced it.
pub const SDK_LANGUAGE: &str = "telemetry.sdk.language";
/// On a resource: that library's name.
pub const SDK_NAME: &str = "telemetry.sdk.name";
/// On a resource: that library's version.
pub const SDK_VERSION: &str = "telemetry.sdk.version";
/// On a span that failed: the class of its error.
pub const ERROR_TYPE: &str = "error.type";
/// The thread that a span began on.
pub const THREAD_ID: &str = "thread.id";

/// Whether markers of this domain are the phases of a request.
#[inline]
pub fn is_phase(scope: &str) -> bool {
    // One word is compared at each place, which for a short text beats setting up a search.
    scope.as_bytes().windows(8).any(|part| part.first_chunk() == Some(b"::phases"))
}

/// Whether markers of this domain are operators.
pub fn is_operator(scope: &str) -> bool {
    scope.ends_with("::op") || scope.contains("::op::")
}

/// Whether markers of this domain are a library's own ranges or spans, such as CUB's.
pub(crate) fn is_library(scope: &str) -> bool {
    const LIBRARIES: [&str; 11] = [
        "CCCL",
        "CUB",
        "Thrust",
        "NCCL",
        "NVSHMEM",
        "cuBLAS",
        "cuDNN",
        "cuFFT",
        "dnnl",
        "oneCCL",
        "vllm.tracing",
    ];
    LIBRARIES.iter().any(|name| {
        let (head, rest) = scope.split_at_checked(name.len()).unwrap_or_default();
        head.eq_ignore_ascii_case(name) && !rest.starts_with(|it: char| it.is_ascii_lowercase())
    })
}
