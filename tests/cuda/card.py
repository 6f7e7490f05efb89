"""Programs for the tests of the card's own counters.

serve      for each line `COUNT rest|load`, serves requests with that between them, and prints the last one's trace
neighbour  keeps the GPU busy for each line's seconds
"""

import sys
import time

import torch

matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)


def load():
    """Enough to reach the power limit, if it goes on."""
    for _ in range(15):
        torch.mm(matrix, matrix)


def serve():
    import kernspan

    phases = kernspan.Domain("model::phases")
    for line in sys.stdin:
        count, between = line.split()
        for _ in range(int(count)):
            if between == "load":
                with phases.task("indexing"):
                    load()
                    torch.cuda.synchronize()
            else:
                time.sleep(0.02)
            with phases.task("request") as request:
                with phases.task("forward").on_cuda_stream(torch.cuda.current_stream()):
                    # Its time is a number of cycles, and so follows the clock.
                    for _ in range(4):
                        torch.cuda._sleep(2_000_000)
                        matrix[0].neg_()
                torch.cuda.synchronize()
                trace = request.traceparent.split("-")[1]
        print(trace, flush=True)


def neighbour():
    for line in sys.stdin:
        end = time.monotonic() + float(line)
        print("started", flush=True)
        while time.monotonic() < end:
            load()
            torch.cuda.synchronize()


if __name__ == "__main__":
    {"serve": serve, "neighbour": neighbour}[sys.argv[1]]()
