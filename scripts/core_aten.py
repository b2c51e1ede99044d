#!/usr/bin/env python3
"""Counts the Core ATen operators of the installed PyTorch that Lockstep has, and lists the rest.

An operator counts if a public header declares the functions that do its work. Most have its name,
and the others are in COUNTERPARTS. It fails if docs/ops.md leaves out one that is missing.
"""

import re
import sys
from pathlib import Path

import torchgen

ROOT = Path(__file__).resolve().parent.parent

# By operator, or by one overload of it. An empty text marks an overload that the namesake lacks.
COUNTERPARTS = {
    "_cdist_forward": "cdist",
    "_local_scalar_dense": "item",
    "_native_batch_norm_legit": "batch_norm",
    "_native_batch_norm_legit_no_training": "batch_norm",
    "_pdist_forward": "pdist",
    "_to_copy": "to",
    "alias": "view",
    "atan2.out": "",
    "col2im": "fold",
    "constant_pad_nd": "pad",
    "convolution": "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
    "copy": "copy_",
    "div.Scalar_mode": "floor_divide trunc_divide",
    "div.Tensor_mode": "floor_divide trunc_divide",
    "embedding_dense": "embedding",
    "fill": "fill_",
    "grid_sampler_2d": "grid_sample",
    "mm": "matmul",
    "reflection_pad1d": "pad",
    "reflection_pad2d": "pad",
    "reflection_pad3d": "pad",
    "replication_pad2d": "pad",
    "replication_pad3d": "pad",
    "scalar_tensor": "full",
    "split_with_sizes": "split",
    "squeeze.dims": "",
    "sym_stride": "strides",
    "upsample_bilinear2d": "interpolate",
    "upsample_nearest2d": "interpolate",
}


def core_overloads() -> list[str]:
    table = Path(torchgen.__path__[0], "packaged/ATen/native/native_functions.yaml").read_text()
    entries = table.split("\n- func: ")[1:]
    core = (entry for entry in entries if re.search(r"^  tags: .*\bcore\b", entry, re.MULTILINE))
    return sorted(entry.split("(")[0] for entry in core)


def declared_functions() -> set[str]:
    folder = ROOT / "include/lockstep/autograd"
    text = "".join(path.read_text() for path in [folder / "tensor.hpp", *folder.glob("ops/*.hpp")])
    return set(re.findall(r"[\w>&] (\w+)\(", re.sub(r"//.*", "", text)))


def counterparts(overload: str) -> list[str]:
    # A backward operator is the gradient of its forward one, which autograd supplies.
    name = overload.split(".")[0].removesuffix("_backward")
    namesake = re.sub(r"^(_|native_|sym_)", "", name)
    return COUNTERPARTS.get(overload, COUNTERPARTS.get(name, namesake)).split(" ")


def main() -> int:
    overloads, declared = core_overloads(), declared_functions()
    missing = [each for each in overloads if not declared.issuperset(counterparts(each))]
    present = len(overloads) - len(missing)
    print(f"{present} of {len(overloads)} overloads, {present / len(overloads):.1%}")
    print("missing:", ", ".join(missing))
    manual = (ROOT / "docs/ops.md").read_text()
    unlisted = [each for each in missing if f"`{each}`" not in manual]
    if unlisted:
        print("docs/ops.md does not list:", ", ".join(unlisted), file=sys.stderr)
    return 1 if unlisted else 0


if __name__ == "__main__":
    sys.exit(main())
