"""How often planted stalls are named, and what recording them costs. See scripts/bench-stalls."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import confined
import planted
from support import COMMAND


def accuracy(options, folder):
    print("program planted      switches  kind  reason  ordinary with a stall as cause")
    for language, kind in planted.CASES:
        for has_perf in (True, False) if kind in (options.only or [kind]) else ():
            it = planted.score(
                language,
                kind,
                folder,
                options.cases,
                seed=options.seed,
                has_perf=has_perf,
                is_launched=not options.init,
            )
            print(
                f"{language:8}{kind:13}{'recorded' if has_perf else 'refused':10}"
                f"{it.right_kinds:4}{it.right_reasons:8}  "
                f"{it.ordinary_with_stall} of {it.ordinary}",
                *it.misses,
                sep="\n    ",
                flush=True,
            )


class Server:
    """A program under the launcher, which serves requests when it is told to."""

    def __init__(self, language, threads, folder, *, is_on, has_perf=True, length=1):
        output = tempfile.mkstemp(".otlp", dir=folder)[1]
        command = [
            sys.executable,
            confined.__file__,
            *([] if has_perf else ["--no-perf"]),
        ]
        command += [
            *COMMAND,
            "run",
            "--no-report",
            "--keep",
            "slow",
            "-o",
            output,
            "--",
        ]
        self.process = subprocess.Popen(
            [*command, *planted.PROGRAMS[language], "load", str(threads), str(length)],
            env=os.environ | {"KERNSPAN_STALLS": str(is_on)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def serve(self, requests):
        print(requests, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def share_of_core(self, during):
        """That of all the launcher's threads."""

        def used_ns():
            files = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
            return sum(int(it.read_text().split()[0]) for it in files)

        before, started = used_ns(), time.monotonic_ns()
        during()
        return (used_ns() - before) / (time.monotonic_ns() - started)

    def stop(self):
        self.process.stdin.close()
        assert self.process.wait() == 0


def slowdown(options, folder):
    """Processes differ by more than is to be measured, so there are many short-lived ones."""
    sides = {
        "off": {"is_on": False},
        "off again": {"is_on": False},
        "on": {"is_on": True},
        "on, switches refused": {"is_on": True, "has_perf": False},
    }
    for language in planted.PROGRAMS:
        ratios = {name: [] for name in list(sides)[1:]}
        for _ in range(options.rounds):
            servers = {
                name: Server(language, 1, folder, **it) for name, it in sides.items()
            }
            each = min(it.serve(160) for it in servers.values()) / 160
            requests, turns = 8 * round(0.06 / each / 8), []
            for turn in range(20):
                order = list(servers)[turn % 4 :] + list(servers)[: turn % 4]
                turns.append({name: servers[name].serve(requests) for name in order})
            for name, found in ratios.items():
                found.append(statistics.median(it[name] / it["off"] for it in turns))
            for server in servers.values():
                server.stop()
        for name, found in ratios.items():
            margin = 2 * statistics.stdev(found) / len(found) ** 0.5
            print(
                f"{language}: {name} / off = {statistics.mean(found):.4f} +- {margin:.4f}"
            )


def engine(_, folder):
    for threads, length in ((0, 1), (1, 10), (200, 10), (1, 1), (200, 1)):
        is_busy = threads > 0
        for side in (
            {"is_on": False},
            {"is_on": True},
            {"is_on": True, "has_perf": False},
        ):
            server = Server("rust", threads, folder, length=length, **side)
            requests = round(10 / server.serve(200) * 200)
            time.sleep(3)
            during = (server.serve, requests) if is_busy else (time.sleep, 10)
            share = server.share_of_core(lambda it=during: it[0](it[1]))
            state = f"{threads} threads, {length} ms requests" if is_busy else "idle"
            print(
                f"{state}, {side}: the launcher takes {share:.3%} of a core", flush=True
            )
            server.stop()


if __name__ == "__main__":
    parts = {it.__name__: it for it in (accuracy, slowdown, engine)}
    parser = argparse.ArgumentParser()
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--only", nargs="+", choices=planted.KINDS)
    parser.add_argument("--cases", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--init", action="store_true", help="in place of the launcher")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        for part in [parts[options.part]] if options.part else parts.values():
            part(options, Path(folder).resolve())
