"""The tests of stacks on Debian's kernel for Arm, since qemu-user has no perf, no seccomp,
and no registers in /proc."""

import re
import shutil
import subprocess

from conftest import COMPONENTS, PYTHON, ROOT, SYSTEM_LIBRARIES, unit_tests

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
cd {folder}
export PATH=/bin KERNSPAN_TEST_PYTHON={python} KERNSPAN_TEST_SIGNALS=30
{program} --test-threads=1
poweroff -f
"""
# The machine has no compiler, so what the tests compile is ready there, under its NAME.
COMPILER = """#!/bin/sh
name=model
for output; do case $output in -DNAME=*) name=${output#*=};; esac; done
cp "/$name" "$output"
"""


def test_stacks(tmp_path):
    [(folder, program)] = [it for it in unit_tests() if it[1].name.startswith("stacks")]
    root, machine = tmp_path / "root", COMPONENTS / "arm-machine"
    built = program.parents[1]
    for name in "bin", "proc", "sys", "dev", "tmp", f".{built.parent}/tmp":
        (root / name).mkdir(parents=True)
    shutil.copy(machine / "bin/busybox", root / "bin")
    unused = shutil.ignore_patterns("*.a", "*san.so*", "site-packages", "config-3*")
    shutil.copytree(SYSTEM_LIBRARIES, root / "lib", symlinks=True, ignore=unused)
    # The tests know these by their paths.
    for tree in folder / "tests/subjects", COMPONENTS / "arm/lib":
        shutil.copytree(tree, root / f".{tree}", symlinks=True, ignore=unused)
    examples = (
        built / "examples" / it for it in ("stack_subject", "libpython_locator.so")
    )
    for file in program, PYTHON, *examples:
        (root / f".{file.parent}").mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / f".{file}")
    # With signed return addresses, as Ubuntu and RHEL build their libraries.
    flags = ["-O1", "-g", "-mbranch-protection=standard", "-o", root / "model"]
    source = ROOT / "host/tests/subjects/model.cpp"
    subprocess.run(["aarch64-linux-gnu-g++", *flags, source], check=True)
    for name in "first", "other":
        flags = ["-shared", "-fPIC", f"-DNAME={name}", "-o", root / name]
        source = ROOT / "host/tests/subjects/plugin.c"
        subprocess.run(["aarch64-linux-gnu-gcc", *flags, source], check=True)
    init = INIT.format(folder=folder, python=PYTHON, program=program)
    for name, text in ("init", init), ("bin/c++", COMPILER), ("bin/cc", COMPILER):
        (root / name).write_text(text)
        (root / name).chmod(0o755)
    pack = "find . | cpio --quiet --create --format=newc >../initrd"
    subprocess.run(pack, shell=True, cwd=root, check=True)

    command = ["qemu-system-aarch64", "-M", "virt", "-m", "2G", "-nic", "none"]
    command += ["-cpu", "max,pauth-impdef=on,sve=off", "-nographic", "-no-reboot"]
    # The machine's time goes by its instructions, so the load on this one does not matter.
    command += ["-icount", "shift=1,sleep=off"]
    command += ["-kernel", machine / "boot/vmlinuz", "-initrd", tmp_path / "initrd"]
    command += ["-append", "console=ttyAMA0 quiet panic=-1 cryptomgr.notests"]
    with (tmp_path / "console").open("w") as console:
        subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=console, timeout=1800, check=True
        )
    text = (tmp_path / "console").read_text()
    assert re.search(r"test result: ok. [1-9]", text), text
