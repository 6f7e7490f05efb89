"""The span of one generation by a language model, by OpenTelemetry's conventions.

It has counts and times, and never a prompt or an output.
"""

from collections.abc import Mapping
from time import monotonic_ns
from typing import Any

from .. import _core
from .._core import Domain


class Generation(_core.TokenTimes):
    __slots__ = ("gap_end_ns", "span", "start_ns", "state")

    def __init__(
        self,
        domain: Domain,
        model: str | None,
        fields: Mapping[str, Any],
        operation: str = "text_completion",
    ) -> None:
        """Begins under the current span. The provider is the domain's project."""
        identity: dict[str, Any] = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": domain.name.partition("::")[0],
            "gen_ai.request.model": model or None,
        }
        name = f"{operation} {model}" if model else operation
        self.span = domain.span(name, **identity, **fields)
        self.start_ns = monotonic_ns()
        self.gap_end_ns = 0
        # For the integration: the library's own record of the request.
        self.state: Any = None

    def backdate(self, ns: int) -> None:
        _core.backdate(self.span, ns)
        self.start_ns -= ns

    def token(self, now_ns: int) -> None:
        if not self.last_ns:
            seconds = (now_ns - self.start_ns) / 1e9
            self.span.record(**{"gen_ai.response.time_to_first_chunk": seconds})
        if self.note(now_ns):
            self.gap_end_ns = now_ns

    def fail(self, error: BaseException | str) -> None:
        kind = "_OTHER" if isinstance(error, str) else type(error).__qualname__
        self.span.record(**{"error.type": kind})
        self.span.fail(error)

    def end(self, output_tokens: int | None, reason: str | None = None) -> None:
        fields: dict[str, object] = {
            "gen_ai.usage.output_tokens": output_tokens,
            "gen_ai.response.finish_reasons": [reason] if reason else None,
        }
        if self.longest_ns:
            offset = self.gap_end_ns - self.longest_ns - self.start_ns
            fields["kernspan.longest_gap_ns"] = self.longest_ns
            fields["kernspan.longest_gap_offset_ns"] = offset
        self.span.record(**fields)
        self.span.end()


# A field for a generation that `Steps` serves. The engine then counts its preemptions,
# and adds its share of the steps' device time.
BATCHED: dict[str, Any] = {"kernspan.preemptions": 0}
