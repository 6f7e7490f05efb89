"""OpenVINO's GPU plugin on NVIDIA's OpenCL, against OpenVINO's own profiling."""

import json
import re
import statistics

import pytest
from conftest import HERE

PROGRAM = ["python3", HERE / "openvino_gpu.py"]
INFERENCES = 12


@pytest.fixture(scope="module")
def variables(rig):
    """The CUDA toolkit's loader comes first, and has no layers. This is the cure that kernspan gives."""
    rig.run([*PROGRAM, "export", "resnet50.onnx"])
    vendors = rig.folder / "vendors"
    vendors.mkdir()
    (vendors / "nvidia.icd").write_text("libnvidia-opencl.so.1")
    devices = ["python3", "-c", "import openvino; openvino.Core().available_devices"]
    done, _ = rig.trace(devices, OCL_ICD_VENDORS=str(vendors))
    cure = re.search(
        r"cuda\S* has no support for layers; .* LD_PRELOAD=(\S+)", done.stderr
    )
    assert cure, done.stderr
    return {"OCL_ICD_VENDORS": str(vendors), "LD_PRELOAD": cure[1]}


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_every_operator_has_its_own_kernels(rig, report, variables, mode):
    command = [*PROGRAM, mode, "resnet50.onnx", str(INFERENCES)]
    done, trace = rig.trace(command, **variables)
    assert done.stderr.endswith("spans exported\n"), done.stderr[-500:]
    rig.record(f"openvino-{mode}")
    theirs = json.loads(done.stdout)
    assert (
        theirs["answer"] == json.loads(rig.run(command, **variables).stdout)["answer"]
    )
    profile = {
        it["name"]: it for it in theirs["operators"] if it["type"] != "Parameter"
    }

    inferences = {}
    for operator in (it for it in trace.spans if it.scope == "ov::op::gpu"):
        kernels = [
            it
            for it in trace.work_under(operator)
            if it.attributes["gpu.op"] == "kernel"
        ]
        kind, name = operator.name.split(":", 1)
        # OpenVINO names the last operator after the result that it writes.
        name = "/fc/Gemm/WithoutBiases" if kind == "result" else name
        if kernels:
            inferences.setdefault(operator.trace_id, {})[name] = kernels
    assert len(inferences) == INFERENCES
    ratios = []
    for name, operator in profile.items():
        launched = [inference[name] for inference in inferences.values()]
        operations = {
            it.attributes["gpu.kernel.operation"] for its in launched for it in its
        }
        assert operations == {operator["kernel"].split("__")[0]}, name
        # Its figure is a mean, in whole microseconds.
        ours = statistics.mean(sum(it.end - it.start for it in its) for its in launched)
        assert ours == pytest.approx(operator["ns"], rel=0.1, abs=1500), name
        ratios.append(ours / operator["ns"])
    assert all(inference.keys() == profile.keys() for inference in inferences.values())
    found = json.loads(rig.run([rig.kernspan, "report", "--json", "t.jsonl"]).stdout)
    assert not found["incomplete"]
    assert sum(it["op"] == "kernel" for it in found["operations"]) == 4
    report(
        f"OpenVINO, {mode}: {len(profile)} operators in each of {INFERENCES} inferences; "
        f"kernel time over OpenVINO's own {statistics.median(ratios):.3f}"
    )
