"""A stand-in for the CUDA runtime and its libraries. Its memory is the host's, and its kernels do nothing."""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

RUNTIME = Path(__file__).with_name("runtime.c").read_text()
LIBRARIES = ["c10_cuda", "torch_cuda", "torch_python", "torch_cuda_linalg", "torch_cpu"]
LOADED_BY_NAME = [
    "cuInit",
    "cuModuleLoadData",
    "cuLaunchKernel",
    "cuDevicePrimaryCtxRetain",
    "cuCtxSetCurrent",
    "cuFuncSetAttribute",
]
COMPILER = """#include <stddef.h>
int nvrtcVersion(int* major, int* minor) { *major = 13; *minor = 0; return 0; }
int nvrtcGetCUBINSize(void* program, size_t* size) { *size = 8; return 0; }
int nvrtcGetPTXSize(void* program, size_t* size) { *size = 8; return 0; }
"""
COMPILER_CALLS = [
    "CompileProgram",
    "CreateProgram",
    "DestroyProgram",
    "GetCUBIN",
    "GetPTX",
    "GetProgramLog",
    "GetProgramLogSize",
]


# A workspace's size and a solver's status are read by the caller, so they must not be left as they were found.
ANSWERS = re.compile(r"(int|size_t) *\* *([lL]work|workspaceInBytes\w+|p?[bB]ufferSize\w*|info)$")


def succeeding(names: list[str], headers: str = "") -> str:
    prototypes = dict(re.findall(r"\b(cu\w+)\s*\(([^()]*)\)\s*;", headers))
    source = ""
    for name in names:
        answers = [ANSWERS.search(parameter.strip()) for parameter in prototypes.get(name, "").split(",")]
        parameters = ", ".join(f"{found[1] if found else 'void'}* p{n}" for n, found in enumerate(answers))
        body = "".join(f"if (p{n}) *p{n} = {int(found[2] != 'info')}; " for n, found in enumerate(answers) if found)
        source += f"int {name}({parameters if body else 'void'}) {{ {body}return 0; }}\n"
    return source


def build(site: Path, folder: Path) -> None:
    names = set(LOADED_BY_NAME)
    for library in LIBRARIES:
        listing = subprocess.check_output(
            ["nm", "-D", "--undefined-only", site / f"torch/lib/lib{library}.so"], text=True
        )
        names |= set(re.findall(r" U (__cuda\w+|nccl\w+|cu(?:da|blas|sparse|fft|solver)\w+)", listing))
    missing = [name for name in sorted(names) if not re.search(rf"[ *]{name}\(", RUNTIME)]
    declared = [site / f"nvidia/cu13/include/{name}.h" for name in ("cusolverDn", "cusparse", "cublas_api")]
    (folder / "runtime.c").write_text(RUNTIME + succeeding(missing, "".join(map(Path.read_text, declared))))
    (folder / "compiler.c").write_text(COMPILER + succeeding([f"nvrtc{call}" for call in COMPILER_CALLS]))
    (folder / "compiler.map").write_text("libnvrtc.so.13 { global: *; };")
    gcc = ["gcc", "-w", "-shared", "-fPIC", "-O1"]
    headers = [f"-I{site}/nvidia/cu13/include", f"-I{site}/triton/backends/nvidia/include"]
    link = "-Wl,-soname,libnvrtc.so.13,--version-script=compiler.map"
    subprocess.check_call([*gcc, "compiler.c", link, "-o", "libnvrtc.so.13"], cwd=folder)
    subprocess.check_call([*gcc, *headers, "runtime.c", "-o", "libcuda.so.1"], cwd=folder)


def restart_on_it() -> None:
    """Run this process's command again with the stand-in loaded, unless it already is."""
    site = Path(find_spec("torch").origin).parents[1]
    if not (site / "nvidia/cu13").is_dir():
        sys.exit("this needs a CUDA 13 build of torch, such as torch==2.14.1")
    digest = hashlib.sha256(f"{site}{RUNTIME}{Path(__file__).read_text()}".encode()).hexdigest()[:12]
    folder = Path(tempfile.gettempdir(), f"devlint-oracle-{digest}")
    preload = f"{folder}/libcuda.so.1:{folder}/libnvrtc.so.13"
    if os.environ.get("LD_PRELOAD") == preload:
        return
    if not (folder / "libcuda.so.1").exists():
        folder.mkdir(exist_ok=True)
        build(site, folder)
    settings = {"LD_PRELOAD": preload, "LD_LIBRARY_PATH": str(folder), "USE_PYTORCH_KERNEL_CACHE": "0"}
    settings["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"  # Each result is then zeros, and not another tensor's old bytes.
    settings |= {"TORCH_DISABLE_NATIVE_JIT": "1"}  # Triton needs a real driver.
    os.execve(sys.executable, sys.orig_argv, os.environ | settings)
