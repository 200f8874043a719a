"""As a program, compiles kernels for NVIDIA GPUs that need not be present, and prints their PTX."""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from oarlock.backends.triton import emitter, norms, softmax_loss
from oarlock.backends.triton.update_kernels import Variant
from oarlock.kernels.master_formats import MASTER_FORMATS
from oarlock.kernels.moment_formats import MOMENT_FORMATS
from oarlock.kernels.rules import RULES

POINTERS = {torch.float32: "*fp32", torch.int64: "*i64", torch.int32: "*i32", torch.uint8: "*u8"}
# Between them, every format, both surveys and both kinds of access.
VARIANTS = [
    ("adam", torch.bfloat16, "float32", "float32", True),
    ("adam", torch.float16, "float16", "none", True),
    ("lamb", torch.bfloat16, "bfloat16", "none", False),
    ("adam", torch.float16, "int8", "residual", True),
    ("adam", torch.bfloat16, "int4", "stochastic", True),
]


def kernels():
    yield "norms", emitter.built(norms._sum_squares, torch.bfloat16, True)
    yield "norms", emitter.built(norms._finish_norms)
    for rule, half, moments, masters, is_aligned in VARIANTS:
        formats = MOMENT_FORMATS[moments], MASTER_FORMATS[masters]
        variant = Variant(RULES[rule], 3, True, half, half, *formats, is_aligned)
        yield from ((moments, kernel) for kernel, _ in variant.stages())


def sources():
    for label, kernel in kernels():
        signature = {name: POINTERS[dtype] for name, dtype in kernel.parameters.items()}
        yield label, ASTSource(kernel.function, signature)
    sizes = {"classes": 50257, "tile": 4096}
    types = {"logits": "*bf16", "grad": "*bf16", "labels": "*i64"} | dict.fromkeys(
        sizes, "constexpr"
    )
    for function in (softmax_loss._statistics, softmax_loss._gradient):
        signature = {name: types.get(name, "*fp32") for name in function.arg_names}
        yield "loss", ASTSource(function, signature, sizes)


def ptx(source, capability):
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), emitter.OPTIONS)
    assert compiled.asm["cubin"]
    return compiled.asm["ptx"]


if __name__ == "__main__":
    found = {
        f"sm_{capability} {label} {source.name}": ptx(source, int(capability))
        for capability in sys.argv[1:]
        for label, source in sources()
    }
    json.dump(found, sys.stdout)
