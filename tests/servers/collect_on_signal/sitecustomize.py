"""On the path of a server, it has SIGUSR2 start collections of all that the process holds."""

import gc
import signal


def collect(*_):
    gc.unfreeze()
    # One alone may be within the spread of the steps on a CPU.
    for _ in range(3):
        gc.collect()
    gc.freeze()


signal.signal(signal.SIGUSR2, collect)
