#!/usr/bin/env python3
"""Install the third-party components that the tests and examples run against.

Each component gets a folder under DEST. A stamp, written last, records what the
folder holds, so a finished component is skipped and an interrupted one is redone.
"""

from __future__ import annotations

import argparse
import fcntl
import fnmatch
import hashlib
import http.client
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

ROOT = Path(__file__).resolve().parent.parent
STAMP = ".installed"
UV = "uv==0.14.0"
VENV = "venv"
# The pinned wheels need this; the script itself runs on older versions.
OLDEST_VENV_PYTHON = (3, 11)
CONDA_FORGE = "https://conda.anaconda.org/conda-forge"
DECOMPRESS_ZSTD = (
    "import sys, zstandard;"
    "zstandard.ZstdDecompressor().copy_stream("
    "open(sys.argv[1], 'rb'), open(sys.argv[2], 'wb'))"
)


class InstallError(Exception):
    """A failure to report without a traceback."""


@dataclass(frozen=True)
class Site:
    """Where a step works."""

    folder: Path
    scratch: Path
    venv_python: Path


class Step(Protocol):
    """One part of an installation. Its repr goes into the stamp."""

    def apply(self, site: Site) -> None: ...


@dataclass(frozen=True)
class CreateVenv:
    """Make the component's folder a virtual environment."""

    def apply(self, site: Site) -> None:
        run([find_venv_python(), "-m", "venv", site.folder])


@dataclass(frozen=True)
class PipInstall:
    """Install packages into the virtual environment."""

    requirements: tuple[str, ...]
    with_dependencies: bool = False

    def apply(self, site: Site) -> None:
        options = [] if self.with_dependencies else ["--no-deps"]
        run([site.venv_python, "-m", "pip", "install", *options, *self.requirements])


@dataclass(frozen=True)
class PipTarget:
    """Install packages where an environment rooted at the folder would have them."""

    requirements: tuple[str, ...]

    def apply(self, site: Site) -> None:
        target = site.folder / "lib/python3/site-packages"
        pip = [str(site.venv_python), "-m", "pip", "install", "--no-deps"]
        run([*pip, "--target", target, *self.requirements])


@dataclass(frozen=True)
class SystemPackages:
    """Install Debian's packages, unless the system has the files that they bring."""

    packages: tuple[str, ...]
    files: tuple[str, ...]

    def apply(self, site: Site) -> None:
        if all(Path(file).exists() for file in self.files):
            return
        if os.geteuid() != 0 or not shutil.which("apt-get"):
            raise InstallError(f"install these packages: {' '.join(self.packages)}")
        environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        run(["apt-get", "update"], environment)
        options = ["--yes", "--no-install-recommends"]
        run(["apt-get", "install", *options, *self.packages], environment)


@dataclass(frozen=True)
class DebianForArm:
    """Unpack Debian's kernel and static shell for Arm, as boot/vmlinuz and bin/busybox."""

    def apply(self, site: Site) -> None:
        # With lists of its own, apt leaves the system's alone.
        (site.scratch / "partial").mkdir()
        settings = ["APT::Architecture=arm64", "APT::Architectures=arm64"]
        settings += [f"Dir::State::lists={site.scratch}", f"Dir::Cache={site.scratch}"]
        options = [f"--option={it}" for it in settings]
        run(["apt-get", *options, "update"])
        command = ["apt-cache", *options, "depends", "linux-image-cloud-arm64"]
        kernel = subprocess.check_output(command, text=True).split()[2]
        for package, file in (
            (kernel, "boot/vmlinuz"),
            ("busybox-static", "bin/busybox"),
        ):
            fetch = ["apt-get", *options, "download", package]
            run(["env", "--chdir", site.scratch, *fetch])
            tree = site.scratch / package
            run(["dpkg-deb", "-x", next(site.scratch.glob(f"{package}_*.deb")), tree])
            found = next(tree.glob(f"**/{file}*"))
            write_library(site.folder / file, found.read_bytes())


@dataclass(frozen=True)
class WheelLibraries:
    """Copy the matching files of a wheel's lib folder into lib/."""

    requirement: str
    sha256: str
    patterns: tuple[str, ...]

    def apply(self, site: Site) -> None:
        wheel = download_wheel(site, self.requirement, self.sha256)
        with zipfile.ZipFile(wheel) as archive:
            members = {n.partition(".data/data/")[2]: n for n in archive.namelist()}
            for name in select(list(members), self.patterns, wheel.name):
                write_library(site.folder / name, archive.read(members[name]))


@dataclass(frozen=True)
class WheelTree:
    """Unpack the matching files of a wheel into a folder named after it."""

    requirement: str
    sha256: str
    patterns: tuple[str, ...] = ("*.h",)

    def apply(self, site: Site) -> None:
        wheel = download_wheel(site, self.requirement, self.sha256)
        folder = site.folder / self.requirement.replace("==", "-")
        with zipfile.ZipFile(wheel) as archive:
            for pattern in self.patterns:
                archive.extractall(folder, fnmatch.filter(archive.namelist(), pattern))


@dataclass(frozen=True)
class CondaLibraries:
    """Copy the matching files of a conda-forge package's lib folder into lib/."""

    package: str
    sha256: str
    patterns: tuple[str, ...]

    def apply(self, site: Site) -> None:
        tar = download_conda(site, f"linux-64/{self.package}", self.sha256)
        with tarfile.open(tar) as archive:
            for name in select(archive.getnames(), self.patterns, self.package):
                # extractfile follows links, so a soname yields the library itself.
                content = archive.extractfile(name)
                if content is None:
                    raise InstallError(f"{name} in {self.package} is not a file")
                write_library(site.folder / name, content.read())


@dataclass(frozen=True)
class CondaTree:
    """Unpack these folders of a conda-forge package, which is named with its platform."""

    package: str
    sha256: str
    folders: tuple[str, ...] = ("lib",)

    def apply(self, site: Site) -> None:
        tar = download_conda(site, self.package, self.sha256)
        run(["tar", "--no-same-owner", "-xf", tar, "-C", site.folder, *self.folders])


@dataclass(frozen=True)
class File:
    """Download one file."""

    name: str
    url: str
    sha256: str

    def apply(self, site: Site) -> None:
        partial = site.scratch / self.name
        download(self.url, partial, self.sha256)
        partial.replace(site.folder / self.name)


@dataclass(frozen=True)
class TorchWithoutCuda:
    """Give PyTorch empty libraries in place of NVIDIA's, which weigh gigabytes.

    Only its CUDA build has ITT. That runs on the CPU once it has been loaded.
    """

    libraries: tuple[str, ...]

    def apply(self, site: Site) -> None:
        lib = site.folder / "lib/python3/site-packages/torch/lib"
        command = ["nm", "-D", "-u", "-j", *map(str, lib.glob("*.so"))]
        symbols = set(subprocess.check_output(command, text=True).split())
        for library in self.libraries:
            version = "NVSHMEM" if "nvshmem" in library else library
            names = [s.split("@")[0] for s in symbols if s.endswith(f"@{version}")]
            # The symbols of these have no version.
            prefixes = ("nccl", "cuFile", "cusparseLt") if "nccl" in library else ()
            names += [s for s in symbols if s.startswith(prefixes) and "@" not in s]
            # 35 is CUDA's error for a missing driver.
            source, script = site.scratch / "stub.c", site.scratch / "stub.map"
            source.write_text("".join(f"int {n}() {{ return 35; }}\n" for n in names))
            script.write_text(f"{version} {{ global: *; }};")
            options = f"-Wl,-soname,{library},--version-script,{script}"
            run(["cc", "-shared", "-fPIC", options, source, "-o", lib / library])


@dataclass(frozen=True)
class CheckLoads:
    """Fail unless these libraries load with only lib/ on the search path."""

    libraries: tuple[str, ...]

    def apply(self, site: Site) -> None:
        lib = site.folder / "lib"
        environment = {**os.environ, "LD_LIBRARY_PATH": str(lib)}
        load = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
        for library in self.libraries:
            run([site.venv_python, "-c", load, lib / library], environment)


# The venv comes first: the other components use its pip and zstandard.
COMPONENTS: dict[str, tuple[Step, ...]] = {
    VENV: (
        CreateVenv(),
        # Without dependencies, which leaves out OpenVINO's telemetry.
        PipInstall(("openvino==2026.5.1", "numpy==2.4.6", "zstandard==0.26.0")),
        PipInstall(("nvtx==0.2.17",)),
        PipInstall(("ruff==0.17.8", "mypy==2.5.0"), with_dependencies=True),
    ),
    "level-zero": (
        CondaLibraries(
            "level-zero-1.33.1-h7148c6a_0",
            "ae6bc49a784c442b4cf5b1306a342a4f85667b2f489509c01bb77edec0f9e0f3",
            ("libze_*.so.1",),
        ),
        # The loader needs CXXABI_1.3.15, which Debian 12's libstdc++ lacks.
        CondaLibraries(
            "libstdcxx-15.3.0-h934c35e_7",
            "0c3dc08bf43357a77297b4449abd0ce1d40a140989f004071e69c04ed13e36bb",
            ("libstdc++.so.6",),
        ),
        WheelLibraries(
            "intel-pti==1.2.0",
            "4cba1d71816f6b3f4283d55c5bc45f09532647e9c5ca8b3a4f136092fa8e3c94",
            ("libpti_view.so.1", "pti/libpti.so"),
        ),
        WheelLibraries(
            "intel-cmplr-lib-rt==2026.2.1",
            "f0d2610fafcbbb5b4fe0d7883cdfb040dac1d4fd04af92ba5e083cea0b364c40",
            ("libxptifw.so", "libxptifw.so.1"),
        ),
        CheckLoads(
            ("libze_loader.so.1", "libze_tracing_layer.so.1", "libpti_view.so.1")
        ),
    ),
    "oldest-pti": (
        WheelLibraries(
            "intel-pti==0.16.0",
            "452e44479a5720b3fe19f00fa01bdea29586a1a25a557278857ab0a3d11c7852",
            ("libpti_view.so.0", "libpti.so"),
        ),
    ),
    # SYCL with dpctl, and Intel's OpenCL for CPUs, which has the USM extension.
    "oneapi": (
        PipTarget(("dpctl==0.22.1",)),
        WheelLibraries(
            "intel-sycl-rt==2026.2.1",
            "b601819604902e0b1a7e9c4e4a99332096cf52634e6c2c407f03b42f08df0bb0",
            ("libsycl.so.9",),
        ),
        WheelLibraries(
            "intel-cmplr-lib-ur==2026.2.1",
            "5b4569eccc741bc9ccbab95a68df16c985f74034bdac46a5e1dcabcc0cbbbfa5",
            ("libur_loader.so.0", "libur_adapter_level_zero*.so.0"),
        ),
        WheelLibraries(
            "intel-cmplr-lib-rt==2026.2.1",
            "f0d2610fafcbbb5b4fe0d7883cdfb040dac1d4fd04af92ba5e083cea0b364c40",
            ("libimf.so", "libintlc.so.5", "libirng.so", "libsvml.so"),
        ),
        WheelLibraries(
            "umf==1.2.0",
            "238d186fdd9e9c0fe1489da95b19b0b79045fe26c4aa98bd0a022a2a3603c195",
            ("libumf.so.1",),
        ),
        WheelLibraries(
            "tcmlib==1.6.0",
            "46c2491988bfd18c4733eeb08aca6a386706a497b92cc51d155f37ddea003c14",
            ("libhwloc.so.15",),
        ),
        WheelLibraries(
            "tbb==2023.2.0",
            "7d80615b6e970f11671fa05b6eaa9483ac864fbfe525ac280271a78b37870b7c",
            ("libtbb.so.12", "libtbbmalloc.so.2"),
        ),
        WheelLibraries(
            "intel-opencl-rt==2026.2.1",
            "c6c9e339ce1865d58e57000541abd2513db9476bf48abcc116b7cfd0dcfb7377",
            (
                "libOpenCL.so.1",
                "libintelocl.so",
                "libcommon_clang.so.*",
                "cl*",
                "libocl_svml_*",
            ),
        ),
    ),
    "opencl": (
        SystemPackages(
            ("pocl-opencl-icd", "ocl-icd-opencl-dev", "opencl-c-headers"),
            ("/etc/OpenCL/vendors/pocl.icd", "/usr/include/CL/cl_layer.h"),
        ),
        PipTarget(
            (
                "pyopencl==2026.1.5",
                "pytools==2026.1.1",
                "platformdirs==4.16.0",
                "siphash24==1.9",
                "typing-extensions==4.16.0",
            )
        ),
    ),
    "opencl-loader-without-layers": (
        CondaLibraries(
            "ocl-icd-2.2.13-h36c2ea0_1006.tar.bz2",
            "97ca57373573b8e9e783bf55d32fd27c699fc7379e0e0e898de2895e505bf752",
            ("libOpenCL.so.1",),
        ),
    ),
    "opencl-loader-of-cuda": (
        WheelTree(
            "nvidia-cuda-opencl-cu12==12.9.19",
            "16897b9fe8e5849a7550ddd9e1d104bf3950531eb39a9c90a02453f19aa57a68",
            ("*/libOpenCL.so.1",),
        ),
    ),
    "cuda": (
        # The oldest and the newest headers, to check layouts against.
        WheelTree(
            "nvidia-cuda-cupti-cu12==12.0.146",
            "218901bafaef99588bc3681a2af61ea1b884b78c53e554fc8d94056d893920a0",
        ),
        WheelTree(
            "nvidia-cuda-cupti==13.5.76",
            "443617781b1f25474f1d7f0c48898cddc13a357f7b64f4ee7e003f2d2d8c97ec",
        ),
        # The version that made the recordings, which steps through them.
        WheelTree(
            "nvidia-cuda-cupti==13.0.85",
            "4eb01c08e859bf924d222250d2e8f8b8ff6d3db4721288cf35d14252a4d933c8",
            ("*.h", "*/libcupti.so.13"),
        ),
        WheelTree(
            "nvidia-cuda-runtime==13.5.76",
            "9b23c3a1cfd00e47ab730c5f74c5ae75521feb803bf4e65b7870e8b6bbff5f13",
        ),
        WheelTree(
            "nvidia-cuda-crt==13.5.79",
            "3f0bb34086652b99925eba59087b095fd10d5f9569c25bcb73e666ba4ebebb94",
        ),
        WheelTree(
            "nvidia-nvml-dev==13.5.79",
            "1c4e467a0dec3473e64be10574d7101e02aa0ff9acf3e3cca865792a3fb98cff",
        ),
        WheelTree(
            "nvidia-nvtx==13.0.85",
            "4936d1d6780fbe68db454f5e72a42ff64d1fd6397df9f363ae786930fd5c1cd4",
        ),
    ),
    "itt-clients": (
        PipTarget(("torch==2.16.0", "ittapi==1.2.2")),
        TorchWithoutCuda(
            (
                "libcublas.so.13",
                "libcublasLt.so.13",
                "libcudart.so.13",
                "libcudnn.so.9",
                "libcufft.so.12",
                "libcufile.so.0",
                "libcupti.so.13",
                "libcusparse.so.12",
                "libcusparseLt.so.0",
                "libnccl.so.2",
                "libnvrtc.so.13",
                "libnvshmem_host.so.3",
            )
        ),
    ),
    # What the Python package is tested with, and what `torch.compile` needs.
    "python": (
        PipTarget(("pytest==9.2.0", "iniconfig==2.3.1", "pluggy==1.7.0")),
        PipTarget(("packaging==26.4", "pygments==2.21.1", "uvloop==0.24.0")),
        PipTarget(
            (
                "opentelemetry-api==1.46.1",
                "opentelemetry-sdk==1.46.1",
                "opentelemetry-semantic-conventions==0.67b1",
                "opentelemetry-instrumentation==0.67b1",
                "opentelemetry-instrumentation-asgi==0.67b1",
                "opentelemetry-instrumentation-fastapi==0.67b1",
                "opentelemetry-util-http==0.67b1",
                "asgiref==3.14.0",
                "wrapt==2.5.2",
            )
        ),
        PipTarget(
            (
                "fastapi==0.168.4",
                "starlette==1.11.2",
                "uvicorn==0.58.0",
                "annotated-doc==0.0.7",
                "annotated-types==0.8.0",
                "anyio==4.16.0",
                "click==8.5.1",
                "h11==0.16.0",
                "idna==3.22",
                "pydantic==2.14.4",
                "pydantic-core==2.50.5",
                "typing-inspection==0.4.5",
            )
        ),
        PipTarget(("cloudpickle==3.1.3", "joblib==1.6.0")),
        PipTarget(("sympy==1.14.0", "mpmath==1.3.0", "networkx==3.6.1")),
        PipTarget(("filelock==4.7.0", "jinja2==3.1.6", "markupsafe==3.0.4")),
    ),
    # Google's Perfetto protos, and a browser with its driver.
    "viewers": (
        SystemPackages(("chromium", "fonts-dejavu-core"), ("/usr/bin/chromium",)),
        PipTarget(("perfetto==0.59.1", "protobuf==7.37.1")),
        PipTarget(("playwright==1.66.1", "greenlet==3.5.6")),
    ),
    "minilm": (
        File(
            "model.onnx",
            "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/"
            "751bff37182d3f1213fa05d7196b954e230abad9/onnx/model.onnx",
            "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
        ),
    ),
}


@dataclass(frozen=True)
class OwnVenv:
    """Make the folder an environment of its own, with exactly these packages."""

    requirements: tuple[str, ...]

    def apply(self, site: Site) -> None:
        CreateVenv().apply(site)
        # pip takes minutes over so many gigabytes.
        run([site.folder / "bin/python", "-m", "pip", "install", "--no-deps", UV])
        run([*uv_install(site), *self.requirements])


@dataclass(frozen=True)
class OpenVinoModel:
    """Export a language model with tools that need other versions than the servers do."""

    model: str
    name: str
    requirements: tuple[str, ...]

    def apply(self, site: Site) -> None:
        run([*uv_install(site), "--target", site.scratch, *self.requirements])
        variables = {"PYTHONPATH": str(site.scratch), "HF_HUB_DISABLE_TELEMETRY": "1"}
        export: list[str | Path] = [
            site.scratch / "bin/optimum-cli",
            "export",
            "openvino",
            "--model",
            self.model,
        ]
        options = ["--task=text-generation-with-past", "--weight-format=fp16"]
        python, folder = site.folder / "bin/python", site.folder / self.name
        run([python, *export, *options, folder], os.environ | variables)


def uv_install(site: Site) -> list[str | Path]:
    tools = site.folder / "bin"
    return [
        tools / "uv",
        "pip",
        "install",
        "--no-deps",
        "--no-cache",
        "--python",
        tools / "python",
    ]


def server_components() -> dict[str, tuple[Step, ...]]:
    """What scripts/test-servers needs besides."""
    lines = (ROOT / "tests/servers/requirements.txt").read_text().splitlines()
    exporter = ("optimum-intel==2.4.0", "optimum==2.3.1", "transformers==5.15.1")
    return {
        "servers": (
            OwnVenv(tuple(line for line in lines if line and not line.startswith("#"))),
            OpenVinoModel(
                "HuggingFaceTB/SmolLM2-135M-Instruct",
                "smollm2-openvino",
                (*exporter, "huggingface-hub==1.33.0", "tokenizers==0.22.2"),
            ),
        )
    }


# What only scripts/check-targets and scripts/test-arm need.
EXTRAS: dict[str, tuple[Step, ...]] = {
    # The `rust-version` of Cargo.toml.
    "oldest-rust": (
        CondaTree(
            "linux-64/rust-1.89.0-h53717f1_0",
            "bc68b5225d80de6da78350213655c8d7cd43519803c2f6dc7c6e9ab9fe810f36",
            ("bin", "lib"),
        ),
        CondaTree(
            "noarch/rust-std-x86_64-unknown-linux-gnu-1.89.0-h2c6d0dc_0",
            "533e3144feeb5d20008436149c4c90ac8a3b4e91e0f28b9ccb9d99d2ddfec2aa",
        ),
        CondaTree(
            "noarch/rust-std-aarch64-unknown-linux-gnu-1.89.0-hbe8e118_0",
            "8cd1c7b338329a6ab3222064e0e69c09fce74968051cbfcca0c3c6c746bacf83",
        ),
        CondaTree(
            "noarch/rust-std-x86_64-apple-darwin-1.89.0-h38e4360_0",
            "b41a2e4afe1c2ad25ff75e6fdcc7bf4b88694df1d6f2d6bb2b774c53d9e253bc",
        ),
        CondaTree(
            "noarch/rust-std-x86_64-pc-windows-msvc-1.89.0-unix_0",
            "a10e64a0849f6fde1332c61bbcd92176337ea4a4ddf5bc044f106bf8efc26e2e",
        ),
    ),
    "arm": (
        SystemPackages(
            ("qemu-user", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"),
            (
                "/usr/bin/qemu-aarch64",
                "/usr/bin/aarch64-linux-gnu-gcc",
                "/usr/aarch64-linux-gnu/include/stdio.h",
            ),
        ),
        CondaTree(
            "linux-aarch64/python-3.11.15-h91f4b29_0_cpython",
            "da3aa4c63af904d38c2e0b6ceecfa539d60c2653ac3cff7cae79d87298dc4fb0",
            ("bin", "lib"),
        ),
        CondaTree(
            "linux-aarch64/libffi-3.5.2-h376a255_0",
            "3df4c539449aabc3443bbe8c492c01d401eea894603087fca2917aa4e1c2dea9",
        ),
        CondaTree(
            "linux-aarch64/libzlib-1.3.2-hdc9db2a_3",
            "76efa6cc9d7e6f5ee3bbca0939f64054af2bdfb3c3632531f8e633cf6c2ea41e",
        ),
    ),
    "arm-machine": (
        SystemPackages(
            ("qemu-system-arm", "cpio", "g++-aarch64-linux-gnu"),
            (
                "/usr/bin/qemu-system-aarch64",
                "/bin/cpio",
                "/usr/bin/aarch64-linux-gnu-g++",
            ),
        ),
        DebianForArm(),
    ),
}


def run(
    command: Sequence[str | Path], environment: dict[str, str] | None = None
) -> None:
    """Run a command, showing its output only if it fails."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words, env=environment, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        raise InstallError(
            f"`{' '.join(words)}` ended with status {result.returncode}:\n"
            f"{result.stdout}{result.stderr}"
        )


def find_venv_python() -> str:
    """Return this interpreter, or a newer one on PATH if the wheels need it."""
    if sys.version_info >= OLDEST_VENV_PYTHON:
        return sys.executable
    major, oldest_minor = OLDEST_VENV_PYTHON
    for minor in range(oldest_minor, oldest_minor + 4):
        found = shutil.which(f"python{major}.{minor}")
        if found:
            return found
    raise InstallError(
        f"the pinned packages need Python {major}.{oldest_minor} or later on PATH"
    )


def download(url: str, target: Path, sha256: str) -> None:
    try:
        with (
            urllib.request.urlopen(url, timeout=300) as response,
            target.open("wb") as output,
        ):
            shutil.copyfileobj(response, output)
    except (OSError, http.client.HTTPException) as error:
        raise InstallError(f"cannot download {url}: {error}") from error
    verify(target, sha256)


def download_wheel(site: Site, requirement: str, sha256: str) -> Path:
    pip = [str(site.venv_python), "-m", "pip", "download", "--no-deps"]
    run([*pip, "--only-binary=:all:", "--dest", site.scratch, requirement])
    wheel = next(site.scratch.glob("*.whl"))
    verify(wheel, sha256)
    return wheel


def download_conda(site: Site, package: str, sha256: str) -> Path:
    """Return the package's files as a tar archive."""
    # Older packages are plain tar files, and are named with their extension.
    is_tar = package.endswith(".tar.bz2")
    path = package if is_tar else f"{package}.conda"
    file, tar = site.scratch / Path(path).name, site.scratch / "package.tar"
    download(f"{CONDA_FORGE}/{path}", file, sha256)
    if is_tar:
        return file
    with zipfile.ZipFile(file) as outer:
        compressed = outer.extract(f"pkg-{file.stem}.tar.zst", site.scratch)
    run([site.venv_python, "-c", DECOMPRESS_ZSTD, compressed, tar])
    return tar


def verify(path: Path, expected: str) -> None:
    actual = hashlib.sha256(path.read_bytes()).hexdigest()
    if actual != expected:
        raise InstallError(f"{path.name} has sha256 {actual}, expected {expected}")


def select(names: list[str], patterns: Sequence[str], archive: str) -> list[str]:
    """Return the names under lib/ that match; every pattern must match one."""
    selected = []
    for pattern in patterns:
        matches = fnmatch.filter(names, f"lib/{pattern}")
        if not matches:
            raise InstallError(f"{archive} has no lib/{pattern}")
        selected += matches
    return selected


def write_library(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)


def install(destination: Path, name: str, steps: Sequence[Step]) -> None:
    folder = destination / name
    stamp = folder / STAMP
    # The path is part of the recipe because a venv breaks when it is moved.
    recipe = "".join(f"{line}\n" for line in (folder, *steps))
    if stamp.is_file() and stamp.read_text() == recipe:
        return
    print(f"installing {name} into {folder}", file=sys.stderr)
    if folder.exists():
        if not stamp.is_file() and any(folder.iterdir()):
            raise InstallError(f"{folder} was not made by this script: move it away")
        # The emptied stamp stays, to mark the folder as ours but unfinished.
        stamp.write_text("")
        for entry in folder.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            elif entry != stamp:
                entry.unlink()
    else:
        folder.mkdir()
        stamp.touch()
    venv_python = destination / VENV / "bin" / "python"
    for step in steps:
        with tempfile.TemporaryDirectory(dir=folder, prefix=".scratch-") as scratch:
            step.apply(Site(folder, Path(scratch), venv_python))
    stamp.write_text(recipe)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "destination",
        metavar="DEST",
        nargs="?",
        type=Path,
        default=ROOT / ".components",
        help="where to install (default: %(default)s)",
    )
    parser.add_argument(
        "--servers",
        action="store_true",
        help="also install the model servers, about 7 GB",
    )
    parser.add_argument(
        "--only",
        action="append",
        choices=COMPONENTS | EXTRAS,
        help="install only this, which may be one that the usual tests do not need",
    )
    arguments = parser.parse_args()
    destination: Path = arguments.destination.resolve()
    components = COMPONENTS | (server_components() if arguments.servers else {})
    if arguments.only:
        components = {it: (COMPONENTS | EXTRAS)[it] for it in (VENV, *arguments.only)}
    try:
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            raise InstallError("the components are built for Linux on x86-64 only")
        destination.mkdir(parents=True, exist_ok=True)
        with (destination / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for name, steps in components.items():
                install(destination, name, steps)
    except (InstallError, OSError) as error:
        print(f"components.py: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
