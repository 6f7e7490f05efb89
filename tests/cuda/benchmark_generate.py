"""What `--keep slow --gpu auto` costs eager `generate()` of a 1B Llama, with random weights.

usage: benchmark_generate.py [SECONDS]

Such a loop is bound by the host, and processes differ by their memory's layout. So each
variant has several, and all take turns on one core. Then one process switches the
integrations on and off, which is more exact. Each part takes SECONDS.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time

import turns

PROCESSES, TOKENS = 4, 8


class TokenTimes(list):
    """A streamer, which gets the prompt and then each token."""

    def put(self, _):
        self.append(time.perf_counter())

    def end(self):
        pass


def load():
    import torch
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=32000,
    )
    torch.set_default_dtype(torch.bfloat16)
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(config).eval()
        prompt = torch.randint(32000, (1, 32))

    def generate(tokens, **options):
        options |= dict.fromkeys(["min_new_tokens", "max_new_tokens"], tokens)
        return model.generate(prompt, do_sample=False, pad_token_id=0, **options)

    generate(TOKENS)
    os.sched_setaffinity(0, {os.cpu_count() // 2})
    return generate


def serve():
    generate = load()
    for _ in sys.stdin:
        began = time.perf_counter()
        generate(TOKENS).tolist()
        print(time.perf_counter() - began, flush=True)


def switch(seconds):
    from kernspan import _integrations

    generate, chance = load(), random.Random(0)
    times, deadline = {"untraced": [], "kernspan": []}, time.monotonic() + seconds
    while time.monotonic() < deadline:
        for name in chance.sample(list(times), 2):
            os.environ[_integrations.VARIABLE] = "all" if name == "kernspan" else "none"
            _integrations.update()
            # Patching empties Python's caches, so the prefill does not count.
            generate(4, streamer=(seen := TokenTimes()))
            times[name].append((seen[-1] - seen[1]) / 3)
    turns.show("a token, in one process", times)


def launcher(file):
    flags = ["--keep=slow", "--gpu=auto", "--no-report", "-o", file, "--"]
    return [sys.executable, "-m", "kernspan", "run", *flags]


def start(name, file):
    command = [
        *launcher(file) * (name == "kernspan"),
        sys.executable,
        __file__,
        "serve",
    ]
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    return subprocess.Popen(command, text=True, **pipes)


def turn(process):
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main(seconds="45"):
    names, chance = ["untraced", "control", "kernspan"], random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        places = [(name, index) for name in names for index in range(PROCESSES)]
        running = {it: start(it[0], f"{folder}/{it[1]}.otlp") for it in places}
        for place in places * 2:
            turn(running[place])
        times, deadline = {it: [] for it in places}, time.monotonic() + float(seconds)
        while time.monotonic() < deadline:
            for place in chance.sample(places, len(places)):
                times[place].append(turn(running[place]))
        for process in running.values():
            process.stdin.close()
        assert not any(process.wait() for process in running.values())
        switching = [sys.executable, __file__, "switch", seconds]
        subprocess.run([*launcher(f"{folder}/switch.otlp"), *switching], check=True)
    each = {name: [times[name, index] for index in range(PROCESSES)] for name in names}
    joined = {name: [it for own in all_ for it in own] for name, all_ in each.items()}
    turns.show(f"generate() of {TOKENS} tokens", joined)
    for name, all_ in each.items():
        medians = (f"{statistics.median(own) * 1e3:.1f}" for own in all_)
        print(f"  the processes of {name}, ms:", *medians)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve"]:
            serve()
        case ["switch", seconds]:
            switch(float(seconds))
        case arguments:
            main(*arguments)
