"""ResNet-50 on OpenVINO's GPU plugin. Nothing here knows of kernspan.

usage: openvino_gpu.py export MODEL
       openvino_gpu.py sync|async MODEL COUNT

A run prints OpenVINO's own profile of its last inference, as JSON.
"""

import json
import sys

import numpy as np

SHAPE = (1, 3, 224, 224)


def export(file):
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.resnet50().eval()
    # Fresh layers are all alike, and the exporter would merge their biases.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.normal_(layer.bias, std=0.1)
    torch.onnx.export(model, (torch.zeros(SHAPE),), file, dynamo=False)


def infer(mode, file, count):
    import openvino as ov

    settings = {"PERF_COUNT": True, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = ov.Core().compile_model(file, "GPU", settings)
    image = np.random.default_rng(0).random(SHAPE, np.float32)
    if mode == "sync":
        request = compiled.create_infer_request()
        for _ in range(int(count)):
            request.infer(image)
    else:
        queue = ov.AsyncInferQueue(compiled, 2)
        for _ in range(int(count)):
            queue.start_async(image)
        queue.wait_all()
        request = queue[(int(count) - 1) % 2]
    operators = [
        {
            "name": it.node_name,
            "type": it.node_type,
            "kernel": it.exec_type,
            "ns": it.real_time.total_seconds() * 1e9,
        }
        for it in request.profiling_info
        if it.status.name == "EXECUTED"
    ]
    answer = request.get_output_tensor().data[0, :8].tolist()
    print(json.dumps({"operators": operators, "answer": answer}))


if __name__ == "__main__":
    export(sys.argv[2]) if sys.argv[1] == "export" else infer(*sys.argv[1:])
