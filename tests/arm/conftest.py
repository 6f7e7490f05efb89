"""What scripts/test-arm has built, and the means to run it. It starts pytest in a namespace."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ["CARGO_TARGET_DIR"])
BUILT = TARGET / "aarch64-unknown-linux-gnu/debug"
COMPONENTS = Path(os.environ["KERNSPAN_COMPONENTS"])
PYTHON = COMPONENTS / "arm/bin/python3.11"
SYSTEM_LIBRARIES = Path("/usr/aarch64-linux-gnu/lib")
BINFMT = Path("/proc/sys/fs/binfmt_misc")


def unit_tests():
    """The folder of each test program's crate, and the program."""
    messages = map(json.loads, (TARGET / "tests.json").read_text().splitlines())
    return [
        (Path(it["manifest_path"]).parent, Path(it["executable"]))
        for it in messages
        if it.get("executable") and it["profile"]["test"]
    ]


@pytest.fixture(scope="session")
def binfmt():
    """Lets Arm programs start each other. The handler holds only in this namespace."""
    owners = Path("/proc/self/uid_map").read_text().split()
    assert owners[2] == "1", "run scripts/test-arm, which makes a user namespace"
    subprocess.run(["mount", "-t", "binfmt_misc", "none", BINFMT], check=True)
    # The ELF header's field for the processor.
    rule = rf":arm:M:18:\xb7\x00::{shutil.which('qemu-aarch64')}:PO"
    (BINFMT / "register").write_text(rule)


class Machine:
    def __init__(self, folder, page_bytes):
        self.folder, self.page_bytes = folder, page_bytes
        # QEMU looks for each path under this folder first.
        system = folder / "system"
        self.clock = system / "sys/devices/system/clocksource/clocksource0"
        self.clock.mkdir(parents=True)
        self.set_clock("arch_sys_counter")
        (system / "lib").symlink_to(SYSTEM_LIBRARIES)
        self.variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "KERNSPAN_STALLS": "off",
            "KERNSPAN_SHUTDOWN_TIMEOUT": "60s",
            "QEMU_CPU": "neoverse-n1",
            "QEMU_LD_PREFIX": str(system),
            "QEMU_PAGESIZE": str(page_bytes),
        }

    def set_clock(self, source):
        (self.clock / "current_clocksource").write_text(f"{source}\n")

    def run(self, *words, status=0, **variables):
        done = subprocess.run(
            words,
            cwd=self.folder,
            env=self.variables | variables,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def kernspan(self, *words, **options):
        return self.run(BUILT / "kernspan", *words, **options)

    def compile(self, name, *words):
        command = ["aarch64-linux-gnu-gcc", *words, "-o", self.folder / name]
        subprocess.run(command, cwd=ROOT, check=True)
        return self.folder / name

    def spans(self, name):
        """The spans of a file of JSON lines."""
        lines = map(json.loads, (self.folder / name).read_text().splitlines())
        return [
            span
            for line in lines
            for resource in line["resourceSpans"]
            for scope in resource.get("scopeSpans", ())
            for span in scope.get("spans", ())
        ]


@pytest.fixture(params=[4096, 65536])
def arm(request, tmp_path, binfmt):
    return Machine(tmp_path, request.param)
