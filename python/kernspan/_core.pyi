import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import Context
from types import TracebackType
from typing import Any, Literal, Protocol, SupportsFloat, TypeAlias, TypeVar, final

from typing_extensions import Self

_Hook = TypeVar("_Hook", bound=Hook)
_Function = TypeVar("_Function", bound=Callable[..., Any])

class _OpenTelemetryContext(Protocol):
    @property
    def trace_id(self) -> int: ...
    @property
    def span_id(self) -> int: ...

class _OpenTelemetrySpan(Protocol):
    def get_span_context(self) -> Any: ...

_Parent: TypeAlias = (
    Task
    | Span
    | Member
    | str
    | Mapping[Any, Any]
    | _OpenTelemetrySpan
    | _OpenTelemetryContext
    | None
)

__version__: str

@final
class Domain:
    """A group of markers, such as "llm::phases" or "llm::op::gpu"."""

    def __new__(cls, name: str, /) -> Domain: ...
    @property
    def name(self) -> str: ...
    def task(self, name: str, /, *, parent: _Parent = ..., **fields: object) -> Task:
        """Makes a marker, for `with` or as a decorator."""

    def span(
        self,
        name: str,
        /,
        *,
        parent: _Parent = ...,
        kind: Literal["internal", "server", "client", "producer", "consumer"] = ...,
        links: Iterable[_Parent] = ...,
        **fields: object,
    ) -> Span:
        """Begins a span that is tied to no block of code and no thread."""

    def event(self, name: str, /, **fields: object) -> None:
        """Adds an event to the current marker."""

    def counter(self, name: str, value: SupportsFloat, /) -> None:
        """Sets a counter to a value."""

    def queued(self, *, parent: _Parent = ...) -> Member:
        """Begins a `queue` marker, which ends at the request's first batch step."""

    def batch(self, name: str, members: Iterable[_Parent], /, **fields: object) -> Task:
        """Makes the task of one step that serves many requests."""

@final
class Task:
    """A marker. Use it in `with`, once, or as a decorator."""

    def __enter__(self) -> Task: ...
    def __exit__(
        self,
        _kind: type[BaseException] | None,
        error: BaseException | None,
        _traceback: TracebackType | None,
        /,
    ) -> None: ...
    def __call__(self, function: _Function) -> _Function: ...
    def record(self, /, **fields: object) -> None:
        """Adds fields, or replaces those with these keys."""

    def fail(self, error: str | BaseException, /) -> None:
        """Sets the span's status to error."""

    def on_cuda_stream(self, stream: object, /) -> AbstractContextManager[Task, None]:
        """For `with`: also times what the task gives a CUDA stream.

        `stream` is a stream of PyTorch, CuPy or cuda.core, or a stream's handle. It has an
        effect only under `--gpu steps` or `--gpu auto`. Wait for the work outside the block.
        """

    @property
    def traceparent(self) -> str | None:
        """Its W3C traceparent, or None while nothing is recorded."""

    @property
    def tracestate(self) -> str | None:
        """Its W3C tracestate, or None if it has none."""

@final
class Span:
    """A marker that ends at `end()`, or else when it is no longer referenced."""

    def end(self) -> None:
        """Ends it. Later calls do nothing."""

    def current(self) -> AbstractContextManager[object, None]:
        """Makes it the parent inside a `with` block, which does not end it."""

    def record(self, /, **fields: object) -> None:
        """Adds fields, or replaces those with these keys."""

    def event(self, name: str, /, **fields: object) -> None:
        """Adds an event."""

    def link(self, other: _Parent, /, **fields: object) -> None:
        """Adds a link to anything that `parent=` accepts."""

    def fail(self, error: str | BaseException, /) -> None:
        """Sets its status to error."""

    @property
    def traceparent(self) -> str | None:
        """Its W3C traceparent, or None while nothing is recorded."""

    @property
    def tracestate(self) -> str | None:
        """Its W3C tracestate, or None if it has none."""

@final
class Member:
    """A request that waits for a batch step. `Domain.queued()` makes one."""

def keep() -> None:
    """Tells the tail sampler (`--keep slow`) to keep all spans of this request."""

def traceparent() -> str | None:
    """The W3C traceparent of the current marker or OpenTelemetry span."""

def tracestate(task: Task | None = None, /) -> str | None:
    """The W3C tracestate of `task`, or else of the current marker or span."""

def pause() -> None:
    """Stops recording new markers, in the whole process, until `resume()`."""

def resume() -> None:
    """Ends a `pause()`."""

def name_thread(name: str, /) -> None:
    """Sets the attribute `thread.name` on the calling thread's outermost markers."""

# The rest is for the package itself.

@final
class Session:
    def __new__(
        cls,
        outputs: Sequence[str | os.PathLike[str]],
        endpoint: str | None,
        resource: Sequence[tuple[str, str]],
        settings: Sequence[tuple[str, str]],
    ) -> Session: ...
    @staticmethod
    def address() -> str | None: ...
    def shutdown(self) -> tuple[list[int], bool, list[tuple[str, int]], str] | None: ...

@final
class Measurement:
    def __new__(cls, external: bool | None, raw: bool) -> Measurement: ...
    def end(self) -> Report | None: ...

@final
class Report:
    def text(self, width: int) -> str: ...
    def json(self) -> str: ...

@final
class Template:
    def __new__(cls, task: Task, /) -> Template: ...
    def task(self) -> Task: ...

@final
class Job:
    def __call__(self, *arguments: object, **keywords: object) -> object: ...
    def take_open_tasks(self) -> list[Task]: ...

@final
class TimedTask:
    def __new__(cls, task: Task, stream: int, owner: object, /) -> TimedTask: ...
    def __enter__(self) -> Task: ...
    def __exit__(
        self,
        _kind: type[BaseException] | None,
        error: BaseException | None,
        _traceback: TracebackType | None,
        /,
    ) -> None: ...

class TokenTimes:
    @property
    def last_ns(self) -> int: ...
    @property
    def longest_ns(self) -> int: ...
    def note(self, now_ns: int) -> bool: ...

class Hook:
    def __new__(cls, original: object, /) -> Self: ...
    @property
    def __wrapped__(self) -> Any: ...
    def bypass_when_nested(self) -> None: ...
    def set_around(self, around: Callable[..., object] | None) -> None: ...

def method_class(sample: _Hook) -> type[_Hook]: ...

# What a hook calls in place of the original.
add_callback: Callable[..., object]
call_module: Callable[..., object]
copy_context: Callable[..., object]
create_task: Callable[..., object]
finalize_generator: Callable[..., object]
resume_reading: Callable[..., object]
run_handle: Callable[..., object]
run_loop: Callable[..., object]
schedule: Callable[..., object]

def arguments_of(task: Task) -> tuple[str, str, dict[str, object]]: ...
def backdate(span: Span, ns: int) -> None: ...
def begin_following(context: Context | None) -> None: ...
def carry(work: object, arguments: tuple[object, ...]) -> Job: ...
def command(words: Sequence[str]) -> int: ...
def continued(parent: _Parent) -> Span: ...
def lend_parent() -> tuple[str, str | None] | None: ...
def discard(span: Span) -> None: ...
def drain() -> None: ...
def end_as_copy(span: Span, original: _Parent, time: Sequence[int]) -> None: ...
def fail(task: Task, error: str | BaseException) -> None: ...
def follow() -> None: ...
def handoff(*, to_all: bool = False) -> Span: ...
def has_domains() -> bool: ...
def innermost() -> Task | None: ...
def is_on() -> bool: ...
def join() -> None: ...
def link_decoding(
    step: Span, tokens: dict[str, int], decoding: dict[str, Span]
) -> list[str]: ...
def note_usual_tokens(
    outputs: Sequence[Any], live: Mapping[str, TokenTimes], now_ns: int
) -> list[Any]: ...
def own_domain(name: str) -> Domain: ...
def publish_always(always: bool) -> None: ...
def record(task: Task, fields: dict[str, object]) -> None: ...
def rejoin() -> None: ...
def rename(span: Span, name: str) -> None: ...
def set_resource(attributes: list[tuple[str, str]], /, *, from_sdk: bool) -> None: ...
def switch(task: Task | None, outermost: Task | None = None, /) -> Task | None: ...
def timed(task: Task | None, stream: object = None, /) -> TimedTask: ...
def times_streams() -> bool: ...
def traceparent_of(task: Task) -> str | None: ...
def watch_opentelemetry(source: object, describe: Callable[[Any], object]) -> None: ...
def wants_stalls() -> bool: ...
def watch_stalls(is_on: bool, threads: list[tuple[int, str]]) -> None: ...
def start_thread(
    start: Any, arguments: tuple[Any, ...], keywords: dict[str, Any] | None
) -> Any: ...
def time_collection(phase: str, info: dict[str, int]) -> None: ...
def time_compilation(
    what: str,
    describe: Callable[[Any], object],
    compile: Any,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any] | None,
) -> Any: ...
