"""Whole programs under qemu-user, which passes their system calls to this machine's kernel."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import BUILT, PYTHON, ROOT, unit_tests


def attributes(span):
    return {it["key"]: next(iter(it["value"].values())) for it in span["attributes"]}


def test_units(arm):
    programs = [it for _, it in unit_tests() if it.name.startswith("kernspan_")]
    assert programs
    for program in programs:
        assert "test result: ok" in arm.run(program)


def test_a_rust_program_writes_a_page(arm):
    assert "0 dropped" in arm.run(BUILT / "inference")
    assert "tiny-llm" in (arm.folder / "inference.html").read_text()


def test_a_rust_program_under_the_launcher_is_read_by_each_command(arm):
    arm.kernspan("run", "-o", "trace.otlp", "--", BUILT / "inference")
    assert "reload" in arm.kernspan("report", "trace.otlp")
    assert json.loads(arm.kernspan("explain", "trace.otlp", "--json"))["trace_id"]
    assert "reload" in arm.kernspan("markers", BUILT / "inference")


def test_a_c_program_under_the_launcher(arm):
    arm.kernspan("install-c", arm.folder)
    lib = arm.folder / "lib"
    flags = [f"-I{arm.folder}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lkernspan"]
    worker = arm.compile("worker", "examples/c/worker.c", "-pthread", *flags)
    arm.kernspan("run", "-o", "trace.jsonl", "--", worker)
    names = {it["spanId"]: it["name"] for it in arm.spans("trace.jsonl")}
    found = [
        (it["name"], names.get(it.get("parentSpanId")))
        for it in arm.spans("trace.jsonl")
    ]
    inference = ("inference", "request")
    assert sorted(found) == [
        inference,
        *[("matmul", "inference")] * 2,
        ("request", None),
    ]


def test_variadic_itt_calls_keep_their_arguments(arm):
    command = ["cargo", "metadata", "--format-version=1", "--offline"]
    command.append("--filter-platform=aarch64-unknown-linux-gnu")
    packages = json.loads(subprocess.check_output(command, cwd=ROOT))["packages"]
    manifest = next(
        it["manifest_path"] for it in packages if it["name"] == "ittapi-sys"
    )
    itt = Path(manifest).with_name("c-library")
    sources = ["tests/arm/itt.c", itt / "src/ittnotify/ittnotify_static.c"]
    program = arm.compile("itt", *sources, f"-I{itt}/include")
    arm.kernspan("run", "-o", "trace.jsonl", "--", program)
    spans = {it["name"]: attributes(it) for it in arm.spans("trace.jsonl")}
    assert spans.keys() == {"nested", "overlapped"}
    for found in spans.values():
        assert found["itt.metadata"] == "as it is"
        assert "a 1 2 3 4 5 6 7 0.1 0.2 0.3 0.4 0.5 0.6 0.7 0.8 0.9" in found.values()


@pytest.mark.parametrize(
    ("end", "status", "clock"),
    [
        ("return", 0, "acpi_pm"),
        ("_exit", 3, "arch_sys_counter"),
        ("signal", -signal.SIGTERM, "arch_sys_counter"),
    ],
)
def test_python_keeps_its_spans_and_their_times_however_it_ends(
    arm, end, status, clock
):
    package = shutil.copytree(ROOT / "python/kernspan", arm.folder / "kernspan")
    (package / "_core.abi3.so").symlink_to(BUILT / "libkernspan_python.so")
    arm.set_clock(clock)
    program = ROOT / "tests/arm/program.py"
    facts = json.loads(arm.run(PYTHON, program, end, status=status, PYTHONPATH="."))
    assert facts["page"] == arm.page_bytes
    spans = {it["name"]: it for it in arm.spans("trace.jsonl")}
    assert spans.keys() == {"sleep", "parent", "child", "forked"}
    assert spans["child"]["parentSpanId"] == spans["parent"]["spanId"]
    start, stop = (int(spans["sleep"][f"{it}TimeUnixNano"]) for it in ("start", "end"))
    before, after = facts["times"]
    slack = 2_000_000
    assert before - slack < start < stop - 200_000_000 + slack
    assert stop < after + slack


def test_the_doctor_knows_the_counter(arm):
    assert arm.kernspan("doctor").split()[:2] == ["clock", "ok"]
