"""Two real NCCL ranks on one GPU: a late one is named with its cause, and no other is."""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import HERE

# How ranks.py runs its layer, and the launcher's flags.
VARIANTS = {
    "eager": ("eager", []),
    "eager-kept": ("eager", ["--keep=slow"]),
    "eager-steps": ("eager", ["--gpu=steps"]),
    "graph-kernels": ("graph", ["--cuda-graphs=kernels"]),
    "graph-replays": ("graph", ["--cuda-graphs=replays"]),
    "graph-auto-kept": ("graph", ["--gpu=auto", "--keep=slow"]),
}
CLOCK_OFFSET_NS = 2_500_000_000


def rank(number, store, mode, seed):
    program = ["python3", HERE / "ranks.py", number, store, mode, seed]
    return shlex.join(map(str, program))


def judge(rig, report, title, printed, files=("t.jsonl",)):
    steps = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    # The first steps run cold, and there a rank may really be late.
    steps = [
        it for rank in (0, 1) for it in [s for s in steps if s["rank"] == rank][20:]
    ]
    waiting = [it for it in steps if it["late"] == [1 - it["rank"]]]
    on_time = [it for it in steps if len(it["late"]) != 1]
    planted = (f"{it['trace']} {it['late'][0]} {it['kind']}\n" for it in waiting)
    (rig.recordings / f"ranks-{title}.txt").write_text("".join(planted))
    with ThreadPoolExecutor(12) as pool:
        found = pool.map(lambda it: rig.causes(it["trace"], files=files), steps)
        causes = {it["trace"]: its for it, its in zip(steps, found, strict=True)}

    def is_right(step):
        top = next(iter(causes[step["trace"]]), {})
        named = top.get("kind"), top.get("name"), top.get("because", {}).get("kind")
        return named == ("rank", f"rank {step['late'][0]}", step["kind"].split()[0])

    wrong = [(it, causes[it["trace"]][:1]) for it in waiting if not is_right(it)]
    blamed = [
        (it, cause)
        for it in on_time
        for cause in causes[it["trace"]]
        if cause["kind"] == "rank"
    ]
    report(
        f"{title}: {len(waiting) - len(wrong)} of {len(waiting)} late ranks named with "
        f"their cause; a rank blamed in {len(blamed)} of {len(on_time)} other steps"
    )
    assert len(waiting) == 20
    assert len(wrong) <= 1, wrong
    assert not blamed
    return next(it["trace"] for it in waiting if it["kind"] == "gc")


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_late_rank_is_named_with_its_cause(rig, report, tmp_path, variant):
    (mode, flags), seed = VARIANTS[variant], list(VARIANTS).index(variant)
    ranks = [rank(number, tmp_path / "store", mode, seed) for number in (0, 1)]
    done, _ = rig.trace(["sh", "-c", "{} & {} && wait $!".format(*ranks)], *flags)
    rig.record(f"ranks-{variant}")
    text = rig.explain(judge(rig, report, variant, done.stdout))
    assert re.search(r"rank \d was [\d.]+ ms late: gc", text), text


def test_ranks_on_two_hosts_whose_clocks_differ(rig, report, tmp_path):
    def run(number):
        command = ["sh", "-c", rank(number, tmp_path / "store", "eager", 9)]
        host = {"OTEL_RESOURCE_ATTRIBUTES": f"host.name=node-{number}"}
        return rig.run([*rig.launcher(tmp_path / f"{number}.jsonl"), *command], **host)

    with ThreadPoolExecutor(2) as pool:
        printed = "".join(done.stdout for done in pool.map(run, (0, 1)))
    files = [tmp_path / f"{number}.jsonl" for number in (0, 1)]

    def shifted(time):
        return f'UnixNano":"{int(time[1]) + CLOCK_OFFSET_NS}'

    files[1].write_text(re.sub(r'UnixNano":"(\d+)', shifted, files[1].read_text()))
    for number, file in enumerate(files):
        rig.record(f"ranks-node-{number}", file)
    trace = judge(rig, report, "nodes", printed, files)
    text = " ".join(rig.explain(trace, files=files).split())
    report(text[text.index("The clock") :])
    stated = re.search(r"clock of host node-1 is ([\d.]+) ms \S+ ms\) ahead", text)
    assert float(stated[1]) == pytest.approx(CLOCK_OFFSET_NS / 1e6, abs=0.5)
