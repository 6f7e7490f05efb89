"""Runs a command as a container would: `confined.py [--no-perf] [--cgroup FOLDER] ...`."""

import argparse
import contextlib
import ctypes
import errno
import os
import struct
from pathlib import Path

PERF_EVENT_OPEN = 298
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2


def refuse_perf():
    load_number, skip_unless_equal, answer = 0x20, 0x15, 0x06
    program = [
        (load_number, 0, 0, 0),
        (skip_unless_equal, 0, 1, PERF_EVENT_OPEN),
        (answer, 0, 0, 0x0005_0000 | errno.EPERM),
        (answer, 0, 0, 0x7FFF_0000),
    ]
    code = ctypes.create_string_buffer(
        b"".join(struct.pack("HBBI", *it) for it in program)
    )
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    assert libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
    assert libc.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, header, 0, 0) == 0


def set_quota(folder, cores, period_us=100_000):
    quota_us = round(cores * period_us)
    if (folder / "cpu.max").exists():
        (folder / "cpu.max").write_text(f"{quota_us} {period_us}")
    else:
        (folder / "cpu.cfs_period_us").write_text(str(period_us))
        (folder / "cpu.cfs_quota_us").write_text(str(quota_us))


@contextlib.contextmanager
def cgroup(cores):
    """A new cgroup beneath ours, which takes the right to write there."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    groups = {
        name: it.split(":")[2] for it in lines for name in it.split(":")[1].split(",")
    }
    own = f"cpu{groups['cpu']}" if "cpu" in groups else groups[""].lstrip("/")
    folder = Path("/sys/fs/cgroup", own, f"kernspan-test-{os.getpid()}")
    folder.mkdir()
    try:
        set_quota(folder, cores)
        yield folder
    finally:
        for pid in (folder / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                (folder.parent / "cgroup.procs").write_text(pid)
        folder.rmdir()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--no-perf", action="store_true")
    parser.add_argument("--cgroup", type=Path)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if options.cgroup:
        (options.cgroup / "cgroup.procs").write_text(str(os.getpid()))
    if options.no_perf:
        refuse_perf()
    os.execvp(options.command[0], options.command)
