"""Rebuilds tests/fixtures/triton/<version> with the installed Triton. It needs no GPU and no PyTorch.

Triton 3.6 also writes the demo's export file. With conda-forge's build, set TRITON_PTXAS_BLACKWELL_PATH to its ptxas.
"""

import os
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kernels
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "lib/python"))
from cumod_export import export_kernels  # noqa: E402

VERSION = tuple(int(part) for part in triton.__version__.split(".")[:2])


@dataclass
class Tensor:
    """What Triton reads from a tensor to specialize a kernel."""

    dtype: Any
    address: int = 0

    def data_ptr(self) -> int:
        return self.address


class TensorMap:
    """What Triton 3.3 recognizes as a CUtensorMap that is passed by value."""

    def tma_desc_cpu_ptr(self) -> int:
        return 0


@dataclass
class OfflineDriver:
    """Makes Triton's JIT compile for `arch`, which also serves as the device that keys its caches."""

    arch: int

    def get_current_device(self) -> int:
        return self.arch

    def get_current_stream(self, _device: int) -> int:
        return 0

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self.arch, 32)


def compile_kernel(function: Any, *arguments: Any, arch: int = 90, **options: Any) -> Any:
    triton.runtime.driver.set_active(OfflineDriver(arch))
    return function.run(*arguments, grid=None, warmup=True, **options)


def make_descriptor(dtype: Any, block_shape: list[int]) -> Any:
    from triton.tools.tensor_descriptor import TensorDescriptor

    # The constructor needs a PyTorch tensor.
    descriptor = object.__new__(TensorDescriptor)
    vars(descriptor).update(base=Tensor(dtype), shape=[64, 64], strides=[64, 1], block_shape=block_shape)
    return descriptor


def copy_cache_entry(kernel: Any, directory: Path) -> None:
    """Copies the files of `kernel` that cumod reads into `directory`, with absolute paths reduced to file names."""
    directory.mkdir(parents=True, exist_ok=True)
    for path in Path(triton.runtime.cache.get_cache_manager(kernel.hash).cache_dir).glob(f"{kernel.name}.*"):
        if path.suffix == ".cubin":
            shutil.copyfile(path, directory / path.name)
        elif path.suffix in (".json", ".ttgir", ".source"):
            (directory / path.name).write_text(re.sub(r'"/[^"]*/', '"', path.read_text()))


def make_fixtures(directory: Path) -> None:
    floats, halves, bfloats = Tensor(tl.float32), Tensor(tl.float16), Tensor(tl.bfloat16)
    scale_arguments = (kernels.scale, floats, floats, None, 2.0, 4096, 1)
    scale = compile_kernel(*scale_arguments, BLOCK=256)
    scalars = compile_kernel(kernels.add_scalars, Tensor(tl.float64), True, 3, 2**40 + 1, 2**63 + 1, 0.5, (7, 32))
    exported = [scale, scalars]
    cached = [scale, scalars, compile_kernel(kernels.read_device_tile, floats, floats, 64, 64)]
    if VERSION == (3, 3):
        tile = compile_kernel(kernels.read_mapped_tile, TensorMap(), floats)
    else:
        tile_arguments = (kernels.read_host_tile, make_descriptor(tl.bfloat16, [8, 16]), bfloats, 8)
        tile = compile_kernel(*tile_arguments)
        exported.append(compile_kernel(*tile_arguments, arch=80))
        copy_cache_entry(exported[-1], directory / "sm_80")
    for kernel in [*cached, tile]:
        copy_cache_entry(kernel, directory)
    copy_cache_entry(compile_kernel(*scale_arguments, BLOCK=256, num_ctas=2), directory / "clusters")
    export_kernels(directory / "exported.json", [*exported, tile])
    if VERSION != (3, 6):
        return

    variants = [
        scale,
        compile_kernel(kernels.scale, floats, floats, None, 2.0, 1001, 1, BLOCK=256),
        compile_kernel(kernels.scale, Tensor(tl.float32, 4), floats, floats, 2.0, 1001, 3, BLOCK=256),
        compile_kernel(kernels.scale, floats, floats, None, 2.0, 2**40, 1, BLOCK=256),
        compile_kernel(kernels.scale, halves, halves, None, 2.0, 4096, 1, BLOCK=256),
        compile_kernel(kernels.scale, bfloats, bfloats, None, 2.0, 4096, 1, BLOCK=256),
        compile_kernel(*scale_arguments, BLOCK=512, num_warps=8),
    ]
    export_kernels(directory / "variants.json", variants)
    demo_variants = [
        compile_kernel(kernels.softmax, floats, floats, column_count, BLOCK=256, num_warps=1, arch=arch)
        for arch in (80, 90, 100, 120)
        for column_count in (256, 250)
    ]
    export_kernels(ROOT / "modules/demos/softmax.json", demo_variants)


def main() -> None:
    directory = ROOT / "tests/fixtures/triton" / ".".join(map(str, VERSION))
    shutil.rmtree(directory, ignore_errors=True)
    with tempfile.TemporaryDirectory() as cache_directory:
        # Line information would put paths into the cubins.
        os.environ.update(TRITON_CACHE_DIR=cache_directory, TRITON_DISABLE_LINE_INFO="1")
        make_fixtures(directory)


if __name__ == "__main__":
    main()
