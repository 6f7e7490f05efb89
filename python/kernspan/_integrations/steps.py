"""The batch steps of a server that batches continuously, whichever server that is.

A step is a span with a link to each member, which says how many of its tokens the step
computes. The engine makes the members' stand-ins from those.

A server may launch a step before the previous one has ended. Their spans then overlap,
so each also says when its *turn* was: the time that it, and no other step, is to answer
for.
"""

from collections import deque
from collections.abc import Callable
from time import monotonic_ns
from typing import Any

from .. import _core, names
from .._core import Domain, Span

_TOKENS = "kernspan.batch.tokens"
_REASON = "kernspan.link"
# A result that comes within such a part of the next step's launch time was not waited for.
_NO_WAIT = 8


class Step:
    __slots__ = ("has_prefill", "span", "start_ns", "tokens", "waits")

    def __init__(self, domain: Domain) -> None:
        self.span = domain.span("step", parent=None)
        self.start_ns = monotonic_ns()
        self.tokens: dict[str, int] = {}
        self.has_prefill = False
        # The waits of its new members, which end as they are dropped, when its turn begins.
        self.waits: list[Span] = []


class _Starting:
    """A request that waits, or whose prefill is not all launched."""

    __slots__ = ("phase", "prefill", "request", "wait")

    def __init__(self, request: Span, wait: Span, phase: str) -> None:
        self.request, self.phase = request, phase
        self.wait: Span | None = wait
        self.prefill = 0


class Steps:
    """`add` may be called on any thread, and the rest on the scheduler's."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.in_flight: deque[Step] = deque()
        # When this thread last finished launching a step's device work, if it does that.
        self.launched_ns = 0
        self.decoding: dict[str, Span] = {}
        self._starting: dict[str, _Starting] = {}
        self._turn_ns = self._usual_turn_ns = 0

    def add(self, key: str, request: Span, **fields: Any) -> Span:
        """A request begins to wait for its first step. Returns the wait."""
        self.finish(key)
        wait = self.domain.span(names.QUEUE, parent=request, **fields)
        self._starting[key] = _Starting(request, wait, names.PREFILL)
        return wait

    def request(self, key: str) -> Span | None:
        starting = self._starting.get(key)
        return starting.request if starting else self.decoding.get(key)

    def launch(
        self, step: Step, tokens: dict[str, int], remaining: Callable[[str], int]
    ) -> None:
        """`tokens` has the members. `remaining` says how much of one's prefill is left."""
        step.tokens = tokens
        step.span.record(**{_TOKENS: sum(tokens.values())})
        for key in _core.link_decoding(step.span, tokens, self.decoding):
            if member := self._starting.get(key):
                left = remaining(key)
                self._link_prefill(step, member, tokens[key], left)
                if left <= 0:
                    self.decoding[key] = self._starting.pop(key).request
        if not tokens:
            _core.rename(step.span, "empty step")
        if not self.in_flight:
            step.waits.clear()
        self.in_flight.append(step)

    @staticmethod
    def _link_prefill(step: Step, member: _Starting, tokens: int, left: int) -> None:
        if member.wait is not None:
            step.waits.append(member.wait)
            member.wait, member.prefill = None, tokens + max(left, 0)
        step.has_prefill = True
        fields = {
            _REASON: "member",
            _TOKENS: tokens,
            "kernspan.batch.phase": member.phase,
            "kernspan.batch.prefill_tokens": member.prefill,
        }
        step.span.link(member.request, **fields)

    def end(self, result_ns: int) -> None:
        """Ends the oldest step, whose result came at `result_ns`."""
        step = self.in_flight.popleft()
        start = max(step.start_ns, self._turn_ns)
        end = now = monotonic_ns()
        following = self.in_flight[0] if self.in_flight else None
        # A prefill keeps the device so busy that the next launch may block on it.
        if following and not step.has_prefill:
            launching = self.launched_ns - following.start_ns
            if (result_ns - self.launched_ns) * _NO_WAIT < launching:
                # The result was ready, and this thread was busy with the next step.
                end = min(max(following.start_ns, start + self._usual_turn_ns), now)
            elif step.tokens:
                self._usual_turn_ns = end - start
        if (start, end) != (step.start_ns, now):
            turn = (start - step.start_ns, end - step.start_ns)
            step.span.record(**{"kernspan.batch.turn_ns": turn})
        self._turn_ns = end
        step.span.end()
        if following:
            following.waits.clear()

    def preempt(self, key: str, culprit: str | None) -> None:
        """A request loses its place. `culprit` holds the most of the KV cache."""
        if request := self.request(key):
            self.decoding.pop(key, None)
            wait = self.domain.span("preempted", parent=request)
            wait.link(self.request(culprit or ""), **{_REASON: "culprit"})
            self._starting[key] = _Starting(request, wait, "recompute")

    def finish(self, key: str) -> None:
        if request := self.request(key):
            self.decoding.pop(key, None)
            self._starting.pop(key, None)
            for step in list(self.in_flight)[1:]:
                if key in step.tokens:
                    step.span.link(request, **{_REASON: "finished"})
