"""Compares variants that take turns, with intervals."""

import random
import statistics

RESAMPLES = 2000


def ratio(ours, untraced, summary=sum):
    """As "1.0012 (0.9991 to 1.0034)": a 95% interval, from resampling the rounds."""
    pairs, chance = list(zip(ours, untraced, strict=True)), random.Random(0)

    def of(rounds):
        if summary is sum:
            return sum(a for a, _ in rounds) / sum(b for _, b in rounds)
        return summary([a / b for a, b in rounds])

    spread = [of(chance.choices(pairs, k=len(pairs))) for _ in range(RESAMPLES)]
    low, *_, high = statistics.quantiles(spread, n=40)
    return f"{of(pairs):.4f} ({low:.4f} to {high:.4f})"


def show(title, times):
    """`times` has each variant's seconds by round, or None where it sat out."""
    untraced = times["untraced"]
    print(f"{title}: untraced {statistics.median(untraced) * 1e3:.2f} ms")
    for name, own in times.items():
        pairs = [(a, b) for a, b in zip(own, untraced, strict=True) if a is not None]
        if name != "untraced":
            ours, theirs = zip(*pairs, strict=True)
            total, median = ratio(ours, theirs), ratio(ours, theirs, statistics.median)
            print(
                f"  {name:16} {len(pairs):4} rounds, sum {total}, median {median}",
                flush=True,
            )
