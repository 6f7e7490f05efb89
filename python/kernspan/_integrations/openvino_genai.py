"""A span for each `generate()` of OpenVINO GenAI, with its inferences beneath it."""

import os
from typing import Any

from .. import _core
from .generation import Generation
from .patcher import Patcher, Wrapping

VERSIONS = {"openvino_genai": ("2026.0", "2026.4")}

_PHASES = _core.own_domain("openvino_genai::phases")
_TEXT_PIPELINES = ("LLMPipeline", "ContinuousBatchingPipeline")
_REMEMBERED_PIPELINES = 256


def install(patcher: Patcher) -> None:
    # By the pipeline's id. A pipeline takes no attribute, and does not tell its model.
    models: dict[int, str] = {}

    def init(pipeline: Any, /, models_path: Any = None, *_: Any, **__: Any) -> Wrapping:
        if len(models) >= _REMEMBERED_PIPELINES:
            del models[next(iter(models))]
        # A model can also be given as its text.
        is_path = isinstance(models_path, (str, os.PathLike)) and os.path.exists(
            models_path
        )
        models[id(pipeline)] = (
            os.path.basename(os.path.abspath(models_path)) if is_path else ""
        )
        yield None

    def generate(pipeline: Any, /, *_: Any, **__: Any) -> Wrapping:
        is_text = type(pipeline).__name__ in _TEXT_PIPELINES
        operation = "text_completion" if is_text else "generate_content"
        generation = Generation(_PHASES, models.get(id(pipeline)), {}, operation)
        try:
            with generation.span.current():
                # A pipeline may infer, and detokenize for a streamer, on other threads.
                handoff = _core.handoff(to_all=True)
                try:
                    result = yield None
                finally:
                    handoff.end()
            _end(generation, result)
        except Exception as error:
            generation.fail(error)
            raise
        finally:
            generation.span.end()

    def patch(module: Any) -> None:
        for name, kind in list(vars(module).items()):
            if name.endswith("Pipeline") and "generate" in vars(kind):
                patcher.wrap(kind, "__init__", init)
                patcher.wrap(kind, "generate", generate)

    patcher.after_import("openvino_genai", patch)


def _end(generation: Generation, result: Any) -> None:
    """The counts and times are in the result, unless that is a plain string."""
    results = result if isinstance(result, list) else [result]
    metrics = [it.perf_metrics for it in results if hasattr(it, "perf_metrics")]
    metrics = [it for it in metrics if hasattr(it, "raw_metrics")]
    if not metrics:
        return
    inputs = sum(it.get_num_input_tokens() for it in metrics)
    generation.span.record(**{"gen_ai.usage.input_tokens": inputs})
    # In milliseconds of the monotonic clock.
    for time in metrics[0].raw_metrics.m_new_token_times:
        generation.token(int(time * 1e6))
    generation.end(sum(it.get_num_generated_tokens() for it in metrics))
