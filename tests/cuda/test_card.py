"""The card's own counters. No test changes a setting of the card."""

import subprocess
import time

import pytest
from conftest import HERE, Trace

CARD = ["python3", HERE / "card.py"]


class Program(subprocess.Popen):
    def __init__(self, command):
        super().__init__(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def ask(self, line):
        print(line, file=self.stdin, flush=True)
        return self.stdout.readline().strip()


def server(rig, *flags):
    rig.clear()
    return Program([*rig.launcher(rig.folder / "t.jsonl", *flags), *CARD, "serve"])


@pytest.mark.parametrize("mode", ["kernels", "steps"])
def test_a_request_slowed_by_an_untraced_process_says_so(rig, report, mode):
    flags = [f"--gpu={mode}", "--keep=slow"]
    with Program([*CARD, "neighbour"]) as neighbour, server(rig, *flags) as served:
        neighbour.ask(0.01)
        time.sleep(1)
        served.ask("150 rest")
        neighbour.ask(0.3)
        slowed = served.ask("2 rest")
        time.sleep(1.5)
    rig.record(f"untraced-{mode}")
    text = " ".join(rig.explain(slowed).split())
    report(text)
    top = rig.causes(slowed)[0]
    assert (top["kind"], top["name"]) == ("queue", "untraced process python3")
    assert f"process {neighbour.pid}, which is not traced" in text
    requests = Trace(rig.folder / "t.jsonl").named("request")
    root = next(it for it in requests if it.trace_id == slowed)
    assert root.attributes["kernspan.slow.cause"] == "queue: untraced process python3"


def test_a_card_that_load_drives_to_its_power_limit(rig, report):
    with server(rig) as served:
        served.ask("150 rest")
        throttled = served.ask("15 load")
        served.ask("10 load")
        time.sleep(0.3)
    rig.record("throttled")
    text = rig.explain(throttled)
    report(text)
    top = rig.causes(throttled)[0]
    assert (top["kind"], top["name"]) == ("gpu_clock", "power limit")
    names = {it.name for it in Trace(rig.folder / "t.jsonl").spans}
    assert {
        "hw.power",
        "hw.temperature",
        "hw.gpu.memory.usage",
        "hw.gpu.utilization",
    } < names
