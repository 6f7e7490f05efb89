"""Starts servers on loopback, and sends them requests as their users would."""

import contextlib
import http.client
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "stalls"))
import confined

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KERNSPAN = [sys.executable, "-m", "kernspan"]
CLIENT_SPAN = "00f067aa0ba902b7"
QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
VLLM = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve"]
VLLM_ON_CPU = [
    *(*VLLM, MODEL, "--served-model-name=m", "--dtype=float32", "--enforce-eager"),
    *("--max-model-len=1024", "--max-num-seqs=8", "--worker-cls=cpu_worker.Worker"),
    '--compilation-config={"custom_ops":["none"]}',
    # Room for 11 blocks, so that six requests of two blocks each do not fit.
    *("--block-size=128", "--num-gpu-blocks-override=12"),
]
CPU_VARIABLES = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
}
COLLECTING = str(Path(__file__).parent / "collect_on_signal")


def traced(output, *flags):
    return [*KERNSPAN, "run", "--keep", "slow", "-o", str(output), *flags, "--"]


def environment(**variables):
    path = [
        str(Path(__file__).parent),
        COLLECTING,
        *filter(None, [os.getenv("PYTHONPATH")]),
    ]
    return os.environ | QUIET | {"PYTHONPATH": os.pathsep.join(path)} | variables


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@dataclass
class Answer:
    trace: str
    status: int = 0
    text: str = ""
    usage: dict = field(default_factory=dict)
    reasons: list = field(default_factory=list)
    # From the request to each piece of a streamed answer.
    times: list = field(default_factory=list)


class Server:
    def __init__(self, command, log, *, patience=600, **variables):
        """`PORT` in `command` stands for a free one. With none, it gets --host and --port."""
        self.port, self.log, self.patience = free_port(), Path(log), patience
        if not any("PORT" in word for word in command):
            command = [*command, "--host", "127.0.0.1", "--port", "PORT"]
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                [word.replace("PORT", str(self.port)) for word in command],
                env=environment(**variables),
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __enter__(self):
        deadline = time.monotonic() + self.patience
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if self.get("/health").status == 200:
                    return self
            time.sleep(0.2)
        self.__exit__()
        raise AssertionError(f"it did not start:\n{self.log.read_text()[-5000:]}")

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def complaints(self):
        return [it for it in self.log.read_text().splitlines() if " integration " in it]

    @contextlib.contextmanager
    def _request(self, method, path, body, has_parent):
        answer = Answer(os.urandom(16).hex())
        headers = {"content-type": "application/json"}
        if has_parent:
            headers["traceparent"] = f"00-{answer.trace}-{CLIENT_SPAN}-01"
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        with contextlib.closing(connection):
            connection.request(method, path, body, headers)
            yield answer, connection

    @contextlib.contextmanager
    def _send(self, *request):
        with (
            self._request(*request) as (answer, connection),
            connection.getresponse() as response,
        ):
            answer.status = response.status
            yield answer, response

    def abandon(self, path, seconds, **body):
        """Hangs up after so long, with nothing read."""
        with self._request("POST", path, json.dumps(body), True) as (answer, _):
            time.sleep(seconds)
        return answer

    def get(self, path):
        with self._send("GET", path, None, True) as (answer, response):
            answer.text = response.read().decode()
        return answer

    def post(self, path, *, has_parent=True, on_piece=None, **body):
        """`on_piece` gets the count of pieces so far, and returns true to hang up."""
        start = time.monotonic()
        with self._send("POST", path, json.dumps(body), has_parent) as (
            answer,
            response,
        ):
            for line in response:
                line = line.removeprefix(b"data: ").strip()
                piece = json.loads(line) if line.startswith(b"{") else {}
                answer.usage = piece.get("usage") or answer.usage
                for choice in piece.get("choices", ()):
                    part = choice.get("delta") or choice.get("message") or {}
                    answer.text += choice.get("text") or part.get("content") or ""
                    answer.times.append(time.monotonic() - start)
                    answer.reasons += filter(None, [choice.get("finish_reason")])
                if piece and on_piece and on_piece(len(answer.times)):
                    break
        return answer

    def complete(self, prompt, tokens, **options):
        body = {"model": "m", "temperature": 0, "stream": True, "ignore_eos": True}
        return self.post(
            "/v1/completions", prompt=prompt, max_tokens=tokens, **body | options
        )

    def chat(self, question, tokens, **options):
        messages = [{"role": "user", "content": question}]
        body = {"model": "m", "temperature": 0, "max_tokens": tokens} | options
        return self.post("/v1/chat/completions", messages=messages, **body)


def prompt(chance: random.Random, tokens):
    return [chance.randrange(1000, 40000) for _ in range(tokens)]


def together(work, items, clients=None):
    with ThreadPoolExecutor(clients or len(items)) as pool:
        return list(pool.map(work, items))


def ordinary(server, chance, count, clients=3):
    """Short prompts and short answers of many sizes, from clients that never pause."""
    asked = [
        (prompt(chance, chance.randint(8, 32)), chance.randint(6, 14))
        for _ in range(count)
    ]
    return together(lambda it: server.complete(*it), asked, clients)


def long_prefill(server, chance, tokens=900, victim_tokens=12):
    """A long prompt comes while another request decodes. Gives the victim and the culprit."""
    long, moment, culprits = prompt(chance, tokens), chance.randint(2, 5), []
    with ThreadPoolExecutor(1) as pool:

        def on_piece(count):
            if count == moment:
                culprits.append(pool.submit(server.complete, long, 2))

        short = prompt(chance, chance.randint(8, 32))
        victim = server.complete(short, victim_tokens, on_piece=on_piece)
    return victim, culprits[0].result()


def preemption(server, chance):
    """A request grows into the last free block, which a later one also needs.

    Gives the victim, and the culprit that fills the cache of `VLLM_ON_CPU`.
    """
    # The culprit has 8 of the 11 blocks, a bystander 2 and the victim 1.
    asked = [(prompt(chance, chance.randint(900, 940)), chance.randint(45, 60))]
    asked += [(prompt(chance, 130), 45), (prompt(chance, chance.randint(120, 124)), 12)]
    started = []
    with ThreadPoolExecutor(len(asked)) as pool:

        def start_next(count):
            if count == 1 and asked:
                started.append(
                    pool.submit(server.complete, *asked.pop(0), on_piece=start_next)
                )

        start_next(1)
        started[0].result()
    return started[2].result(), started[0].result()


def processes(server):
    """The command line of each of its processes, by its id."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(int(folder.name)) == server.process.pid:
                found[int(folder.name)] = (folder / "cmdline").read_text()
    return found


def collection(server, chance, tokens=12):
    """vLLM's engine core collects garbage while a request decodes."""
    (core,) = [pid for pid, it in processes(server).items() if "EngineCore" in it]

    def on_piece(count):
        if count == 3:
            os.kill(core, signal.SIGUSR2)

    return server.complete(prompt(chance, 16), tokens, on_piece=on_piece)


def throttling(server, chance, tokens=8, cores=0.2):
    """A request meets a CPU quota. None if no cgroup can be made."""
    with contextlib.ExitStack() as stack:
        try:
            group = stack.enter_context(confined.cgroup(os.cpu_count()))
        except OSError:
            return None
        for pid in processes(server):
            (group / "cgroup.procs").write_text(str(pid))
        # The engine looks for new quotas every other second.
        time.sleep(2)
        ordinary(server, chance, 3)
        confined.set_quota(group, cores)
        return server.complete(prompt(chance, 16), tokens)


def explain(file, *arguments):
    answer = run([*KERNSPAN, "explain", file, *arguments])
    return json.loads(answer)["causes"] if "--json" in arguments else answer


def run(command, **variables):
    """Gives the output of a command that succeeds with every integration on."""
    done = subprocess.run(
        command,
        env=environment(**variables),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0 and "integration" not in done.stderr, done.stderr[
        -3000:
    ]
    return done.stdout
