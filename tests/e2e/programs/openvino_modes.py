"""Run a small model twice synchronously, then on two requests at once.

openvino_modes.py DEVICE [PROPERTY=VALUE]...
"""

import sys

import numpy as np
import openvino as ov
import openvino.opset13 as ops

data = ops.parameter([1, 256], np.float32)
data.set_layout(ov.Layout("NC"))
weights = ops.constant(np.random.default_rng(0).random((256, 256), np.float32))
scores = ops.matmul(data, weights, False, False, name="dense")
model = ov.Model([ops.softmax(scores, 1, name="classes")], [data])

settings = dict(argument.split("=") for argument in sys.argv[2:])
compiled = ov.Core().compile_model(model, sys.argv[1], settings)
requests = [compiled.create_infer_request() for _ in range(2)]
ones = np.ones((1, 256), np.float32)
for request in requests:
    request.infer(ones)
for request in requests:
    request.start_async(ones)
for request in requests:
    request.wait()
