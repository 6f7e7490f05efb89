"""What kernspan costs on a real NVIDIA GPU. Speeds are reported, never asserted."""

import os
import re
import statistics
import subprocess
import time
from pathlib import Path

import pytest

SOAK_SECONDS = 180


def start(command, variables):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    environment = os.environ | variables
    return subprocess.Popen(command, env=environment, text=True, **pipes)


def take_turns(variants, rounds, sets=1):
    """Keeps a process of each variant alive, and has them run a batch in turn."""
    times = {name: [] for name in variants}
    for _ in range(sets):
        running = {name: start(*how) for name, how in variants.items()}
        for number in range(-2, rounds):
            order = list(running.items())
            for name, process in order[::-1] if number % 2 else order:
                process.stdin.write("\n")
                process.stdin.flush()
                batch = float(process.stdout.readline())
                times[name] += [batch] if number >= 0 else []
        for name, process in running.items():
            errors = process.communicate()[1]
            assert process.returncode == 0, errors
            if name.startswith("kernspan"):
                assert re.search(r"spans exported(; \d+ folded)?\n$", errors), errors
                assert " 0 of" not in errors or "paused" in name
    return times


def ratio(times, above, below):
    return statistics.median(a / b for a, b in zip(times[above], times[below]))


def medians(times, unit, per):
    return ", ".join(
        f"{name} {statistics.median(batches) / per:.2f} {unit}"
        for name, batches in times.items()
    )


def verdict(value, limit):
    return f"{value:.3f} (at most {limit}: {'met' if value <= limit else 'MISSED'})"


def test_a_launch(rig, report):
    command = [rig.workloads, "launches"]
    variants = {
        "untraced": (command, {}),
        "bare CUPTI": (command, {"CUDA_INJECTION64_PATH": str(rig.bare)}),
        "kernspan": ([*rig.launcher(rig.folder / "launches.otlp"), *command], {}),
    }
    times = take_turns(variants, rounds=10, sets=5)
    report(f"a launch: {medians(times, 'µs', 1e3)}")
    report(f"  to bare CUPTI {verdict(ratio(times, 'kernspan', 'bare CUPTI'), 1.05)}")


@pytest.mark.parametrize("workload", ["replays", "awaited-replays"])
def test_a_graph_of_300_kernels(rig, report, workload):
    command = [rig.workloads, workload]
    bare = {"CUDA_INJECTION64_PATH": str(rig.bare), "TRACE_WHOLE_GRAPHS": "1"}
    variants = {"untraced": (command, {}), "bare CUPTI replays": (command, bare)}
    for unit in ["replays", "kernels"]:
        launcher = rig.launcher(rig.folder / f"{unit}.otlp", f"--cuda-graphs={unit}")
        variants[f"kernspan {unit}"] = ([*launcher, *command], {})
    times = take_turns(variants, rounds=8, sets=2)
    report(f"{workload}: {medians(times, 'µs', 1e3)}")
    cost = ratio(times, "kernspan replays", "untraced")
    report(f"  one span a replay, to untraced {verdict(cost, 1.01)}")


@pytest.mark.parametrize("clients", ["1", "2", "4"])
def test_a_server_that_replays_graphs(rig, report, clients):
    command = [rig.workloads, "graph-server", clients]
    bare = {"CUDA_INJECTION64_PATH": str(rig.bare), "TRACE_WHOLE_GRAPHS": "1"}
    keeping = rig.launcher(rig.folder / "server.otlp", "--keep=slow")
    variants = {
        "untraced": (command, {}),
        "bare CUPTI": (command, bare),
        "kernspan": ([*keeping, *command], {}),
    }
    times = take_turns(variants, rounds=8, sets=2)
    report(f"graph server, {clients} clients: {medians(times, 'µs', 1e3)}")
    report(f"  to untraced {verdict(ratio(times, 'kernspan', 'untraced'), 1.01)}")


def test_a_launch_while_paused(rig, report):
    command = [rig.workloads, "launches"]
    paused = rig.launcher(rig.folder / "paused.otlp", "--paused")
    variants = {"untraced": (command, {}), "kernspan paused": ([*paused, *command], {})}
    times = take_turns(variants, rounds=10, sets=3)
    report(f"a launch: {medians(times, 'µs', 1e3)}")
    report(f"  to untraced {ratio(times, 'kernspan paused', 'untraced'):.3f}")


def test_eager_gpt2(rig, report):
    command = [*rig.gpt2, "serve"]
    variants = {
        "untraced": (command, {}),
        "kernspan": ([*rig.launcher(rig.folder / "gpt2.otlp"), *command], {}),
        "torch.profiler": ([*command, "profiled"], {}),
    }
    times = take_turns(variants, rounds=12, sets=2)
    ours, theirs = (ratio(times, name, "untraced") - 1 for name in list(times)[1:])
    report(f"eager GPT-2: {medians(times, 'ms', 1e6)}")
    report(f"  slowed {ours:.1%} against {theirs:.1%}: {verdict(ours / theirs, 0.5)}")


def resident_mib(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def test_memory_at_full_rate(rig, report):
    command = [*rig.launcher(rig.nowhere), rig.workloads, "soak", str(SOAK_SECONDS + 3)]
    launcher = start(command, {})
    pids = {"launcher": launcher.pid, "program": int(launcher.stdout.readline())}
    samples = {name: [] for name in pids}
    for _ in range(SOAK_SECONDS // 15):
        time.sleep(15)
        for name, pid in pids.items():
            samples[name].append(f"{resident_mib(pid):.0f}")
    errors = launcher.communicate()[1]
    report(f"{SOAK_SECONDS} s at full rate: {errors.splitlines()[-1]}")
    for name, sizes in samples.items():
        report(f"  MiB of the {name}, every 15 s: {' '.join(sizes)}")
    assert launcher.returncode == 0 and errors.endswith("spans exported\n"), errors
