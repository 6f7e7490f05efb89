"""Programs for the tests of the card's own counters.

serve      for each line of input, serves so many requests so many seconds apart, and prints the last one's trace
neighbour  keeps the GPU busy for each line's seconds
"""

import sys
import time

import torch

matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)


def serve():
    import kernspan

    phases = kernspan.Domain("model::phases")
    for line in sys.stdin:
        count, pause = line.split()
        for _ in range(int(count)):
            with phases.task("request") as request:
                with phases.task("forward").on_cuda_stream(torch.cuda.current_stream()):
                    for _ in range(3):
                        torch.relu(matrix @ matrix)
                torch.cuda.synchronize()
                trace = request.traceparent.split("-")[1]
            time.sleep(float(pause))
        print(trace, flush=True)


def neighbour():
    for line in sys.stdin:
        end = time.monotonic() + float(line)
        print("started", flush=True)
        while time.monotonic() < end:
            torch.sin(matrix, out=matrix)
            torch.cuda.synchronize()


if __name__ == "__main__":
    {"serve": serve, "neighbour": neighbour}[sys.argv[1]]()
