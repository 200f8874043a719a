"""As a program, compiles kernels for NVIDIA GPUs that need not be present, and describes them.

compiling.py sample 80 90      # Or `all`.
"""

import contextlib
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


def written_by(run, *arguments):
    """The sweeps' kernels. The plain ops run in their place."""
    found = {}
    with on_triton(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(trials, "is_sound", lambda *_: False)
        patch.setattr(launcher.Kernel, "start_compiling", lambda x, _: found.setdefault(x))
        with contextlib.redirect_stdout(sys.stderr):
            run(*arguments)
    return list(found)


def sweeps(is_sample):
    for name in SAMPLE if is_sample else PROGRAMS:
        program = PROGRAMS[name]
        static = paddle.jit.to_static(program.function, full_graph=True)
        yield name, written_by(outcome, static, program.arrays(), program.dtype)
    if not is_sample:
        from gpu.test_triton_generated import assert_random_program_follows_eager

        from ops.recording import CASES, compare

        yield from (("case", written_by(compare, each, None, 1, False, False, 1)) for each in CASES)
        for seed in range(6):
            yield "generated", written_by(assert_random_program_follows_eager, seed)


def kernels(is_sample):
    labels = {}
    for label, found in sweeps(is_sample):
        labels |= {each: label for each in found if each not in labels}
    yield from ((label, kernel) for kernel, label in labels.items())
    yield "ranges", emitter.built(ranges._mark_excess, torch.int32)
    for write in (lookup._sum_heads, lookup._sum_runs):
        yield "lookup", emitter.built(write, BF16, BF16, 768, True)
    yield "norms", emitter.built(norms._sum_squares, BF16, True)
    yield "norms", emitter.built(norms._finish_norms)
    for rule, half, moments, masters, is_aligned in VARIANTS[:: 4 if is_sample else 1]:
        formats = MOMENT_FORMATS[moments], MASTER_FORMATS[masters]
        variant = Variant(RULES[rule], 3, True, half, half, *formats, is_aligned)
        yield from ((moments, kernel) for kernel, _ in variant.stages())


def compiled(is_sample, targets):
    jobs = [(label, kernel, each) for label, kernel in kernels(is_sample) for each in targets]
    # In threads, as a schedule does it.
    yield from launcher._compilers().map(lambda job: (job[0], job[1].compiled_for(job[2])), jobs)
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
