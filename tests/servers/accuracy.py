"""How often `explain` names a long prefill and a preemption, on real vLLM on the CPU.

usage: accuracy.py FOLDER [TRIES]
"""

import random
import sys
from pathlib import Path

import serving

folder, tries = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 20
file = folder / "accuracy.otlp"
faults = {"batch_mate": serving.long_prefill, "preempted": serving.preemption}
ordinary, victims = [], {kind: [] for kind in faults}

command = [*serving.traced(file), *serving.VLLM_ON_CPU]
with serving.Server(
    command, folder / "accuracy.log", **serving.CPU_VARIABLES
) as server:
    ordinary += serving.ordinary(server, random.Random(-1), 30)
    for seed in range(tries):
        chance = random.Random(seed + 2)
        for kind, fault in faults.items():
            ordinary += serving.ordinary(server, chance, 8)
            victims[kind].append(fault(server, chance))

for kind, pairs in victims.items():
    right = 0
    for victim, culprit in pairs:
        first = [*serving.explain(file, victim.trace, "--json"), {}][0]
        if (first.get("kind"), first.get("trace_id")) == (kind, culprit.trace):
            right += 1
        else:
            print(f"missed {victim.trace}: {first}")
    print(f"{kind}: first, with its culprit, in {right} of {len(pairs)}")
unusual = [it.trace for it in ordinary if serving.explain(file, it.trace, "--json")]
print(f"ordinary requests called unusual: {len(unusual)} of {len(ordinary)}", *unusual)
