"""What sampling the card costs real vLLM.

usage: benchmark_sampling.py MODEL FOLDER [SECONDS]

A sampler would slow every server on its GPU alike, so there is one server, and the sampler is stopped
and continued between turns. To the sampler, that server is an untraced process: the case with the most
calls of NVML.
"""

import asyncio
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import benchmark_vllm
import serving
import turns
from conftest import Trace

IDLE = "import sys, torch; torch.ones(1, device='cuda'); print(flush=True); sys.stdin.read()"
SIGNALS = {
    "untraced": signal.SIGSTOP,
    "control": signal.SIGSTOP,
    "sampled": signal.SIGCONT,
}


def main(model, folder, seconds="120"):
    folder, chance = Path(folder).resolve(), random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    command = [*serving.traced(folder / "card.jsonl"), sys.executable, "-c", IDLE]
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with (
        benchmark_vllm.start(model, folder, "untraced", None) as server,
        subprocess.Popen(command, **pipes) as sampler,
    ):
        sampler.stdout.readline()
        time.sleep(1)
        cpu, began = benchmark_vllm.cpu_seconds(sampler), time.monotonic()
        try:
            for turn, clients, inputs, outputs, share in benchmark_vllm.LOADS:

                async def switched(order, prompts, tokens, turn=turn):
                    sampler.send_signal(order)
                    return await turn(server, prompts, tokens)

                load = (switched, clients, inputs, outputs, share)
                for length in (0, share * float(seconds)):
                    times = asyncio.run(
                        benchmark_vllm.rounds(SIGNALS, load, length, chance)
                    )
                turns.show(
                    f"{turn.__name__}, {clients} clients, {outputs} tokens out", times
                )
        finally:
            sampler.send_signal(signal.SIGCONT)
        cpu = benchmark_vllm.cpu_seconds(sampler) - cpu
        print(
            f"its launcher took {cpu:.2f} s of CPU time in about {(time.monotonic() - began) / 3:.0f} s"
        )
    assert Trace(folder / "card.jsonl").named("kernspan.gpu.clock"), (
        "nothing was sampled"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
