"""Embed token sequences with OpenVINO. Nothing here knows of kernspan.

kernspan run -o t.jsonl -- python infer.py model.onnx
"""

from __future__ import annotations

import argparse

import numpy as np
import openvino as ov  # type: ignore[import-untyped]
from numpy.typing import NDArray

TOKENS = 16


def make_inputs(seed: int) -> dict[str, NDArray[np.int64]]:
    shape = (1, TOKENS)
    return {
        "input_ids": np.random.default_rng(seed).integers(1000, 30000, shape),
        "attention_mask": np.ones(shape, np.int64),
        "token_type_ids": np.zeros(shape, np.int64),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="onnx/model.onnx of Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--mode", choices=["sync", "async"], default="sync")
    parser.add_argument("--count", type=int, default=5, help="inferences to run")
    parser.add_argument(
        "--list-operators",
        action="store_true",
        help="print each operator's status in OpenVINO's own profiling",
    )
    arguments = parser.parse_args()

    core = ov.Core()
    model = core.read_model(arguments.model)
    model.reshape({port: [1, TOKENS] for port in model.inputs})
    settings = {"PERF_COUNT": arguments.list_operators}
    compiled = core.compile_model(model, "CPU", settings)

    if arguments.mode == "sync":
        request = compiled.create_infer_request()
        for seed in range(arguments.count):
            request.infer(make_inputs(seed))
    else:
        queue = ov.AsyncInferQueue(compiled, 2)
        for seed in range(arguments.count):
            queue.start_async(make_inputs(seed))
        queue.wait_all()
        request = queue[0]

    print("last embedding starts with", request.get_output_tensor().data[0, 0, :3])
    if arguments.list_operators:
        for operator in request.profiling_info:
            print(operator.status.name, operator.node_name)


if __name__ == "__main__":
    main()
