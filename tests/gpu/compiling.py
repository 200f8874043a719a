"""As a program, compiles kernels for NVIDIA GPUs that need not be present, and describes them.

compiling.py sample 80 90      # Or `all`.
"""

import json
import re
import subprocess
import sys
import tempfile

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import oarlock as paddle
from oarlock.backends.triton import emitter, launcher, lookup, norms, ranges, softmax_loss
from oarlock.backends.triton.update_kernels import Variant
from oarlock.kernels import triton as trials
from oarlock.kernels.master_formats import MASTER_FORMATS
from oarlock.kernels.moment_formats import MOMENT_FORMATS
from oarlock.kernels.rules import RULES
from support.fusing import outcome
from support.gpu_programs import PROGRAMS
from support.interpreting import on_triton

BF16 = torch.bfloat16
# Between them, every format, both surveys and both kinds of access.
VARIANTS = [
    ("adam", BF16, "float32", "float32", True),
    ("adam", torch.float16, "float16", "none", True),
    ("lamb", BF16, "bfloat16", "none", False),
    ("adam", torch.float16, "int8", "residual", True),
    ("adam", BF16, "int4", "stochastic", True),
]
SAMPLE = ("gelu", "layer norm", "long softmax", "dropout")


def written_by(run):
    """The sweeps' kernels. The plain ops run in their place."""
    found = {}
    with on_triton(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(trials, "is_sound", lambda *_: False)
        patch.setattr(launcher.Kernel, "start_compiling", lambda x, _: found.setdefault(x))
        run()
    return list(found)


def kernels(is_sample):
    for name in SAMPLE if is_sample else PROGRAMS:
        function, dtype, arrays = (
            PROGRAMS[name].function,
            PROGRAMS[name].dtype,
            PROGRAMS[name].arrays(),
        )
        static = paddle.jit.to_static(function, full_graph=True)
        yield from ((name, x) for x in written_by(lambda: outcome(static, arrays, dtype)))  # noqa: B023
    yield "ranges", emitter.built(ranges._mark_excess, torch.int32)
    for write in (lookup._sum_heads, lookup._sum_runs):
        yield "lookup", emitter.built(write, BF16, BF16, 768, True)
    yield "norms", emitter.built(norms._sum_squares, BF16, True)
    yield "norms", emitter.built(norms._finish_norms)
    for rule, half, moments, masters, is_aligned in VARIANTS:
        formats = MOMENT_FORMATS[moments], MASTER_FORMATS[masters]
        variant = Variant(RULES[rule], 3, True, half, half, *formats, is_aligned)
        yield from ((moments, kernel) for kernel, _ in variant.stages())


def compiled(is_sample, targets):
    for label, kernel in kernels(is_sample):
        yield from ((label, kernel.compiled_for(each)) for each in targets)
    sizes = {"classes": 50257, "tile": 4096}
    types = {"logits": "*bf16", "grad": "*bf16", "labels": "*i64"}
    types |= dict.fromkeys(sizes, "constexpr")
    for function in (softmax_loss._statistics, softmax_loss._gradient):
        signature = {name: types.get(name, "*fp32") for name in function.arg_names}
        source = ASTSource(function, signature, sizes)
        yield from (("eager loss", triton.compile(source, each)) for each in targets)


def described(label, kernel):
    with tempfile.NamedTemporaryFile() as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    facts = {"registers": registers, "spilled": spilled, "ptx": kernel.asm["ptx"]}
    return {"label": label, "name": kernel.name, "capability": kernel.metadata.target.arch, **facts}


if __name__ == "__main__":
    targets = [GPUTarget("cuda", int(each), 32) for each in sys.argv[2:]]
    found = compiled(sys.argv[1] == "sample", targets)
    json.dump([described(*each) for each in found], sys.stdout)
