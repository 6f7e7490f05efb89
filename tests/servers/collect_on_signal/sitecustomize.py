"""On the path of a server, it has SIGUSR2 start a collection of all that the process holds."""

import gc
import signal


def collect(*_):
    gc.unfreeze()
    gc.collect()
    gc.freeze()


signal.signal(signal.SIGUSR2, collect)
