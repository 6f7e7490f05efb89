"""Prints its pid, the interpreter's address and its threads' ids."""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator


class Modèle:
    def rest(self) -> None:
        for _ in self.naps():  # outer
            pass

    def naps(self) -> Iterator[None]:
        while True:
            time.sleep(600)  # sleeps
            yield


def zero() -> int:
    return 0


def spin() -> None:
    any(map(abs, iter(zero, 1)))  # spins


def stay() -> None:
    sys.stdin.readline()
    spinner = threading.Thread(target=spin, daemon=True)
    spinner.start()
    print(spinner.native_id, flush=True)
    sys.stdin.readline()
    sys.setswitchinterval(600)
    time.sleep(0.01)  # The spinner takes the GIL, and keeps it.


locate = ctypes.PyDLL(sys.argv[1]).locate
locate.restype = ctypes.c_uint64
address = locate()
if sys.argv[2] == "fork" and os.fork():
    os.wait()
    sys.exit()
sleeper = threading.Thread(target=Modèle().rest, daemon=True)
sleeper.start()
print(os.getpid(), address, sleeper.native_id, flush=True)
stay()
