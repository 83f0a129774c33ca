"""Runs kernels through Triton on the GPU, for triton_tests and the benchmark.

Usage: reference.py record DIRECTORY   Stores each case's cache entry, inputs and output in DIRECTORY/<case>.
       reference.py time               Prints the microseconds of one call without and one with a descriptor.
"""

import os
import re
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kernels
import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

sys.path.append(str(Path(__file__).resolve().parents[2] / "lib/python"))
from cumod_export import export_kernels

# triton_test.cpp has the same sizes.
M, N, K = 256, 512, 384


def make_input(*shape: int, dtype: Any = torch.float16) -> Any:
    return torch.randn(shape, device="cuda", dtype=dtype)


def save_tensors(directory: Path, **tensors: Any) -> None:
    for name, tensor in tensors.items():
        (directory / f"{name}.bin").write_bytes(bytes(tensor.cpu().flatten().view(torch.uint8).tolist()))


def save_case(directory: Path, kernel: Any, expected: Any, output: Any, **inputs: Any) -> None:
    """Checks `output` against PyTorch's `expected`, and stores the tensors and the files of `kernel`."""
    torch.testing.assert_close(output.float(), expected.float(), rtol=2e-2, atol=2e-2 * expected.abs().mean().item())
    shutil.copytree(triton.runtime.cache.get_cache_manager(kernel.hash).cache_dir, directory)
    export_kernels(directory / "exported.json", [kernel])
    save_tensors(directory, output=output, **inputs)


def record_softmax(directory: Path) -> None:
    source = make_input(M, 1001, dtype=torch.float32)
    output = torch.zeros_like(source)
    kernel = kernels.softmax[(M,)](source, output, 1001, BLOCK=1024)
    save_case(directory / "softmax", kernel, torch.softmax(source, 1), output, source=source)


def record_matmuls(directory: Path) -> None:
    a, b = make_input(M, K), make_input(K, N)
    expected = a.float() @ b.float()
    for case, block_count in (("matmul", 1), ("matmul_clusters", 2)):
        c = torch.zeros((M, N), device="cuda", dtype=torch.float16)
        kernel = kernels.matmul[(M // 128, N // 256)](
            a, b, c, N, K, TILE_M=128, TILE_N=256, TILE_K=64, num_warps=8, num_stages=4, num_ctas=block_count
        )
        save_case(directory / case, kernel, expected, c, a=a, b=b)

    triton.set_allocator(lambda size, _alignment, _stream: torch.empty(size, device="cuda", dtype=torch.int8))
    c = torch.zeros_like(c)
    kernel = kernels.matmul_device_descriptors[(M // 64, N // 64)](a, b, c, M, N, K, TILE=64)
    save_case(directory / "device_descriptors", kernel, expected, c, a=a, b=b)

    # Triton and the driver number bfloat16 differently.
    a, b, c = a.bfloat16(), b.bfloat16(), torch.zeros_like(c, dtype=torch.bfloat16)
    descriptors = [TensorDescriptor.from_tensor(tensor, [64, 64]) for tensor in (a, b, c)]
    kernel = kernels.matmul_host_descriptors[(M // 64, N // 64)](*descriptors, K, TILE=64)
    save_case(directory / "host_descriptors", kernel, a.float() @ b.float(), c, a=a, b=b)


def record_attention(directory: Path) -> None:
    queries, keys, values = (make_input(1, 3, M, 64) for _ in range(3))
    output = torch.zeros_like(queries)
    kernel = kernels.attention[(M // 64, 3)](queries, keys, values, output, 0.125, M, WIDTH=64, TILE=64)
    expected = torch.nn.functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
    save_case(directory / "attention", kernel, expected, output, queries=queries, keys=keys, values=values)


def record_inductor(directory: Path, cache_directory: Path) -> None:
    """Also stores the kernel's XBLOCK in block.txt, because the grid depends on it."""
    source = make_input(100_000, dtype=torch.float32)
    options = {"triton.autotune_pointwise": False, "compile_threads": 1}
    output = torch.compile(lambda x: torch.sigmoid(x) * x + 1, options=options)(source)
    (metadata_path,) = cache_directory.rglob("triton_poi*.json")
    case_directory = Path(shutil.copytree(metadata_path.parent, directory / "inductor"))
    save_tensors(case_directory, source=source, output=output)
    block_sizes = re.findall(r"tt\.make_range \{end = (\d+)", metadata_path.with_suffix(".ttgir").read_text())
    (case_directory / "block.txt").write_text(block_sizes[0])


def measure_call(call: Callable[[], object]) -> float:
    """Returns the median host time of `call` in microseconds. A round is too short to fill the driver's queue."""
    call_count = 200
    times = []
    for _ in range(52):
        start = time.perf_counter()
        for _ in range(call_count):
            call()
        times.append((time.perf_counter() - start) / call_count * 1e6)
        torch.cuda.synchronize()
    return statistics.median(times[2:])


def print_call_times() -> None:
    """Times the kernels and arguments of tests/bench/triton.cpp."""
    source, result = make_input(256, dtype=torch.float32), make_input(256, dtype=torch.float32)
    matrix, tile = make_input(64, 64, dtype=torch.bfloat16), make_input(128, dtype=torch.bfloat16)
    tiles = TensorDescriptor.from_tensor(matrix, [8, 16])
    plain_time = measure_call(lambda: kernels.scale[(1,)](source, result, None, 2.0, 256, 1, BLOCK=256))
    descriptor_time = measure_call(lambda: kernels.read_host_tile[(1,)](tiles, tile, 8))
    print("microseconds:", plain_time, descriptor_time)


def main() -> None:
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["TRITON_CACHE_DIR"] = f"{cache_directory}/triton"
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{cache_directory}/inductor"
        torch.manual_seed(1)
        match sys.argv[1:]:
            case ["time"]:
                print_call_times()
            case ["record", directory]:
                record_softmax(Path(directory))
                record_matmuls(Path(directory))
                record_attention(Path(directory))
                record_inductor(Path(directory), Path(cache_directory, "triton"))
            case _:
                sys.exit(__doc__)


if __name__ == "__main__":
    main()
