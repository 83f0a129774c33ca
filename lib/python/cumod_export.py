"""Writes compiled Triton kernels into one file that cumod loads.

    from cumod_export import export_kernels

    aligned = scale[grid](x, y, 2.0, 4096, BLOCK=256)
    general = scale[grid](x, y, 2.0, 1001, BLOCK=256)
    export_kernels("scale.json", [aligned, general])

Unlike Triton's cache, the file records the constexpr values and the arguments that Triton removed.
"""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

FORMAT_NAME = "cumod-triton"
FORMAT_VERSION = 1

# The metadata that affects a launch or a look-up. The other keys include paths of the compiling machine.
_METADATA_KEYS = (
    "name",
    "triton_version",
    "target",
    "num_warps",
    "num_ctas",
    "num_stages",
    "shared",
    "cluster_dims",
    "launch_cooperative_grid",
    "launch_pdl",
    "global_scratch_size",
    "global_scratch_align",
    "profile_scratch_size",
    "profile_scratch_align",
    "tensordesc_meta",
    "tmem_size",
    "instrumentation_mode",
)

_IndexPath = tuple[int, ...]


def _flatten_type(name: str, path: _IndexPath, triton_type: Any) -> Iterator[tuple[str, _IndexPath, str]]:
    """Yields the name, index path and type of an argument, or of each element of a tuple, depth first."""
    if isinstance(triton_type, tuple):
        for index, element_type in enumerate(triton_type):
            yield from _flatten_type(f"{name}.{index}", (*path, index), element_type)
    else:
        yield name, path, triton_type


def _format_constant(value: Any) -> str:
    """Returns the text by which a look-up selects the constexpr `value`."""
    if isinstance(value, (tuple, list)):
        return "(" + ", ".join(_format_constant(element) for element in value) + ")"
    return str(getattr(value, "__name__", value))


def _describe_variant(kernel: Any) -> dict[str, Any]:
    """Returns the entry of the file's `variants` for the CompiledKernel `kernel`."""
    if not hasattr(getattr(kernel, "src", None), "fn") or "cubin" not in kernel.asm:
        raise TypeError(
            f"Expected a kernel that Triton compiled from Python for CUDA, but got {type(kernel).__name__}. "
            "Pass the result of kernel[grid](...), kernel.warmup(...) or triton.compile(...)."
        )
    source = kernel.src
    arguments: list[dict[str, Any]] = []
    constants: dict[str, str] = {}
    for index, parameter in enumerate(source.fn.params):
        parameter_type = source.signature.get(parameter.name, "constexpr")
        for name, path, triton_type in _flatten_type(parameter.name, (index,), parameter_type):
            if path not in source.constants and triton_type != "constexpr":
                argument: dict[str, Any] = {"name": name, "type": triton_type}
                if divisibility := dict(source.attrs.get(path, [])).get("tt.divisibility"):
                    argument["divisibility"] = divisibility
                arguments.append(argument)
                continue
            value = source.constants.get(path)
            # Triton removes None and the integer 1 from a parameter that is not declared constexpr.
            if not parameter.is_constexpr and (value is None or (type(value) is int and value == 1)):
                arguments.append({"name": name, "type": "none" if value is None else "one"})
            else:
                constants[name] = _format_constant(getattr(value, "value", value))

    all_metadata = kernel.metadata._asdict()
    metadata = {key: all_metadata[key] for key in _METADATA_KEYS if key in all_metadata}
    metadata["target"] = vars(metadata["target"])
    cubin = base64.b64encode(kernel.asm["cubin"]).decode("ascii")
    return {"metadata": metadata, "arguments": arguments, "constants": constants, "cubin": cubin}


def export_kernels(path: str | os.PathLike[str], kernels: Iterable[Any]) -> None:
    """Writes `kernels`, which are Triton CompiledKernel objects, to `path`.

    They may be variants of one function or of several, for any GPU architectures. A kernel that is listed twice is
    written once. The file is replaced atomically, so a registry never reads a partial version.
    """
    variants: list[dict[str, Any]] = []
    for kernel in kernels:
        if (variant := _describe_variant(kernel)) not in variants:
            variants.append(variant)
    if not variants:
        raise ValueError("kernels is empty: there is nothing to export.")
    content = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "variants": variants}
    temporary_path = Path(f"{os.fspath(path)}.{os.getpid()}.tmp")
    try:
        temporary_path.write_text(json.dumps(content, indent=1) + "\n", encoding="ascii")
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
