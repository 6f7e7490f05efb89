"""The installed wheel and command. scripts/release runs this on each glibc.

Before 2.34, glibc has libdl and libpthread apart, and libpthread has a `sigaction` and a
`raise` of its own. So most tests are of the code that looks up or patches functions.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import kernspan
import pytest
from support import OPS, PHASES, Trace, as_program, run

HERE = Path(__file__).parent
REPOSITORY = HERE.parent.parent
CC = os.environ["RELEASE_CC"]
ITT = Path(os.environ["RELEASE_ITT"])
STANDALONE = os.environ["RELEASE_COMMAND"]
OF_WHEEL = str(Path(sys.executable).with_name("kernspan"))
LAUNCH = ["run", "--no-report", "-o", "trace.jsonl", "--"]

each_command = pytest.mark.parametrize(
    "command", [STANDALONE, OF_WHEEL], ids=["standalone", "wheel"]
)
each_way = pytest.mark.parametrize(
    "launcher", [[STANDALONE, *LAUNCH], []], ids=["launcher", "init"]
)


def compile_c(command, folder, source):
    run([command, "install-c", "prefix"], folder)
    flags = ["-Iprefix/include", "-Lprefix/lib", f"-Wl,-rpath,{folder}/prefix/lib"]
    run([CC, source, *flags, "-lkernspan", "-pthread", "-o", "program"], folder)
    return "./program"


def traced(command, folder, status=0):
    done = run(command, folder, status, KERNSPAN_OUTPUT="trace.jsonl")
    assert "LD_PRELOAD" not in done.stderr
    return Trace(folder / "trace.jsonl")


def test_this_is_the_glibc_that_was_asked_for():
    assert os.confstr("CS_GNU_LIBC_VERSION") == os.environ["RELEASE_GLIBC"]


@pytest.mark.parametrize("binary", [STANDALONE, kernspan._core.__file__])
def test_nothing_embedded_needs_a_newer_glibc_or_the_build_tools(binary):
    content = Path(binary).read_bytes()
    assert max(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", content))) <= 28
    assert b"GLIBC_ABI_" not in content
    assert bytes(Path(CC).parent.parent) not in content


def test_both_carry_the_notices_of_their_dependencies():
    (info,) = Path(kernspan.__file__).parent.parent.glob("kernspan-*.dist-info")
    for folder in Path(STANDALONE).parent, info / "licenses":
        assert (folder / "LICENSE-MIT").is_file()
        assert "\nlibc v" in (folder / "LICENSE-THIRD-PARTY").read_text("utf-8")


@each_command
def test_a_c_program(command, tmp_path):
    program = compile_c(command, tmp_path, REPOSITORY / "examples/c/worker.c")
    matmuls = ["request/inference/matmul"] * 2
    paths = traced([command, *LAUNCH, program], tmp_path).paths()
    assert paths == ["request", "request/inference", *matmuls]
    assert "matmul" in run([command, "report", "trace.jsonl"], tmp_path).stdout


@each_command
def test_a_python_program(command, tmp_path):
    def program():
        with PHASES.task("request"), OPS.task("matmul"):
            pass

    trace = traced([command, *LAUNCH, *as_program(program, tmp_path)], tmp_path)
    assert trace.paths() == ["request", "request/matmul"]


def test_the_preloaded_library_in_a_program_with_no_libdl(tmp_path):
    (tmp_path / "plain.c").write_text(
        '#include <stdlib.h>\nint main() { return atoi(getenv("STATUS")); }'
    )
    run([CC, "plain.c", "-o", "plain"], tmp_path)
    done = run([STANDALONE, *LAUNCH, "./plain"], tmp_path, 7, STATUS="7")
    assert "LD_PRELOAD" not in done.stderr


@pytest.mark.parametrize("ending", ["return", "_exit", "quick_exit", "raise", "kill"])
def test_a_c_session_is_saved_however_the_program_ends(ending, tmp_path):
    program = compile_c(STANDALONE, tmp_path, HERE / "endings.c")
    status = -signal.SIGTERM if ending in ("raise", "kill") else 7
    assert traced([program, ending], tmp_path, status).paths() == ["child", "parent"]


@pytest.mark.parametrize("ending", ["return", "_exit", "raise", "kill"])
def test_a_python_session_is_saved_however_the_program_ends(ending, tmp_path):
    def program():
        import os
        import signal
        import sys

        kernspan.init()
        with PHASES.task("parent"):
            if not os.fork():
                with OPS.task("child"):
                    pass
                os._exit(0)
            os.wait()
        assert signal.signal(signal.SIGTERM, signal.SIG_DFL) is signal.SIG_DFL
        {
            "return": lambda: sys.exit(7),
            "_exit": lambda: os._exit(7),
            "raise": lambda: signal.raise_signal(signal.SIGTERM),
            "kill": lambda: (os.kill(os.getpid(), signal.SIGTERM), signal.pause()),
        }[sys.argv[1]]()

    status = -signal.SIGTERM if ending in ("raise", "kill") else 7
    trace = traced([*as_program(program, tmp_path), ending], tmp_path, status)
    assert trace.paths() == ["parent", "parent/child"]


@each_way
def test_itt_and_nvtx_of_other_libraries(launcher, tmp_path):
    def program():
        import ctypes

        kernspan.init()
        import nvtx

        with PHASES.task("request"):
            ctypes.CDLL("./libtask.so").annotate()
            with nvtx.annotate("nvtx range"):
                pass

    sources = [HERE / "itt_task.c", ITT / "src/ittnotify/ittnotify_static.c"]
    flags = ["-shared", "-fPIC", f"-I{ITT}/include", "-ldl", "-pthread"]
    run([CC, *sources, *flags, "-o", "libtask.so"], tmp_path)
    trace = traced([*launcher, *as_program(program, tmp_path)], tmp_path)
    assert trace.paths() == ["request", "request/itt task", "request/nvtx range"]


@each_way
def test_a_stall_has_its_python_stack(launcher, tmp_path):
    def program():
        import time

        def oversleep():
            time.sleep(2)

        kernspan.init()
        # On a busy machine, one stall may get no stack.
        for number in range(3):
            with PHASES.task(f"request {number}"):
                oversleep()

    trace = traced([*launcher, *as_program(program, tmp_path)], tmp_path)
    stacks = [it.fields.get("code.stacktrace", "") for it in trace.stalls]
    assert any("oversleep at" in it for it in stacks), stacks


@each_command
def test_the_launcher_has_its_witness_and_passes_a_signal_on(command, tmp_path):
    wait = "import signal, sys; signal.signal(15, lambda *_: sys.exit(9)); print(flush=True); input()"
    with subprocess.Popen(
        [command, *LAUNCH, sys.executable, "-c", wait],
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as launcher:
        launcher.stdout.readline()
        threads = Path(f"/proc/{launcher.pid}/task").iterdir()
        children = " ".join((it / "children").read_text() for it in threads).split()
        assert any("witness" in os.readlink(f"/proc/{it}/exe") for it in children)
        launcher.terminate()
        assert launcher.wait(60) == 9


def test_a_mounted_folder_brings_the_integrations_to_a_python_without_the_wheel(
    tmp_path,
):
    python, folder = Path(sys.base_prefix) / "bin/python", tmp_path / "mounted"
    run([python, "-c", "import kernspan"], tmp_path, 1)
    install = [python, "-m", "pip", "install", "--no-index", "--target", folder]
    run([*install, *(REPOSITORY / "dist").glob("*.whl")], tmp_path)
    shutil.copy(folder / "kernspan.pth", folder / "sitecustomize.py")
    server = """
import http.client
from wsgiref.simple_server import demo_app, make_server
server = make_server("127.0.0.1", 0, demo_app)
client = http.client.HTTPConnection(*server.server_address)
client.request("GET", "/")
server.handle_request()
"""
    command = [python, "-m", "kernspan", *LAUNCH, python, "-c", server]
    run(command, tmp_path, PYTHONPATH=str(folder))
    assert [it.name for it in Trace(tmp_path / "trace.jsonl").spans] == ["GET"]
