"""The most arithmetic that this CPU can do: multiply-adds between registers, on every core.

It races like any contender, so that a share of the peak compares times from the same seconds.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from llvmlite import binding

from benchmarks.race import CORES
from oarlock.kernels import host

# A step takes tens of milliseconds, against which waking the threads is nothing.
TRIPS, AMX_TRIPS = 4_000_000, 500_000


@functools.cache
def features() -> frozenset[str]:
    return frozenset(name for name, has in binding.get_host_cpu_features().items() if has)


def dtypes() -> list[str]:
    """Those whose peak can be measured here."""
    return ["float32", "bfloat16"] if "avx512bf16" in features() else ["float32"]


def is_on_amx(dtype: str) -> bool:
    return dtype == "bfloat16" and host.has_matrix_unit()


def registers(dtype: str) -> tuple[int, int]:
    """The lanes of one, and how many sums to keep: enough to hide latency, too few to spill."""
    if is_on_amx(dtype):
        return 256, 6
    if "avx512f" in features():
        return 16, 24
    return (8, 12) if "avx" in features() else (4, 12 if "sse2" in features() else 24)


def flops(dtype: str) -> int:
    """In one step. A bfloat16 dot product does two multiply-adds in each lane, and AMX 32."""
    lanes, sums = registers(dtype)
    in_a_lane = AMX_TRIPS * 32 if is_on_amx(dtype) else TRIPS * (1 if dtype == "float32" else 2)
    return CORES * sums * lanes * in_a_lane * 2


def assembly(dtype: str) -> str:
    """`loop(memory)` loads two factors and the sums, adds the product to each, and stores them."""
    lanes, count = registers(dtype)
    vector, sums = f"<{lanes} x float>", range(count)
    if dtype == "float32":
        factor, name = vector, f"llvm.fmuladd.v{lanes}f32"
        operands = f"{factor} %a, {factor} %b, {vector} %sum{{}}"
    else:
        factor, name = "<32 x bfloat>", "llvm.x86.avx512bf16.dpbf16ps.512"
        operands = f"{vector} %sum{{}}, {factor} %a, {factor} %b"
    lines = [
        f"declare {vector} @{name}({operands.format('')})",
        "define void @loop(ptr %memory) {",
        "entry:",
        *(f"%at{i} = getelementptr {vector}, ptr %memory, i64 {i}" for i in range(count + 2)),
        f"%a = load {factor}, ptr %at{count}, align 4",
        f"%b = load {factor}, ptr %at{count + 1}, align 4",
        *(f"%first{i} = load {vector}, ptr %at{i}, align 4" for i in sums),
        "br label %body",
        "body:",
        "%trip = phi i64 [0, %entry], [%trips, %body]",
        *(f"%sum{i} = phi {vector} [%first{i}, %entry], [%next{i}, %body]" for i in sums),
        *(f"%next{i} = call {vector} @{name}({operands.format(i)})" for i in sums),
        "%trips = add i64 %trip, 1",
        f"%more = icmp ult i64 %trips, {TRIPS}",
        "br i1 %more, label %body, label %done",
        "done:",
        *(f"store {vector} %next{i}, ptr %at{i}, align 4" for i in sums),
        "ret void",
        "}",
    ]
    return "\n".join(lines)


def amx_assembly() -> str:
    """The same for AMX, whose registers are 16 rows of 64 bytes."""
    tiles, sums = range(8), range(6)
    palette = struct.pack("<B15x8H16x8B8x", 1, *[64] * 8, *[16] * 8)
    lines = [
        "declare void @llvm.x86.ldtilecfg(ptr)",
        "declare void @llvm.x86.tileloadd64(i8, ptr, i64)",
        "declare void @llvm.x86.tilestored64(i8, ptr, i64)",
        "declare void @llvm.x86.tdpbf16ps(i8, i8, i8)",
        "declare void @llvm.x86.tilerelease()",
        "define void @loop(ptr %memory) {",
        "entry:",
        "%palette = alloca <64 x i8>",
        f"store <64 x i8> <{', '.join(f'i8 {each}' for each in palette)}>, ptr %palette",
        "call void @llvm.x86.ldtilecfg(ptr %palette)",
        *(f"%at{i} = getelementptr [256 x float], ptr %memory, i64 {i}" for i in tiles),
        *(f"call void @llvm.x86.tileloadd64(i8 {i}, ptr %at{i}, i64 64)" for i in tiles),
        "br label %body",
        "body:",
        "%trip = phi i64 [0, %entry], [%trips, %body]",
        *(f"call void @llvm.x86.tdpbf16ps(i8 {i}, i8 6, i8 7)" for i in sums),
        "%trips = add i64 %trip, 1",
        f"%more = icmp ult i64 %trips, {AMX_TRIPS}",
        "br i1 %more, label %body, label %done",
        "done:",
        *(f"call void @llvm.x86.tilestored64(i8 {i}, ptr %at{i}, i64 64)" for i in sums),
        "call void @llvm.x86.tilerelease()",
        "ret void",
        "}",
    ]
    return "\n".join(lines)


class Loop:
    def __init__(self, dtype: str) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        cpu = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
        machine = binding.Target.from_default_triple().create_target_machine(*cpu, opt=3)
        text = amx_assembly() if is_on_amx(dtype) else assembly(dtype)
        self.engine = binding.create_mcjit_compiler(binding.parse_assembly(text), machine)
        self.registers = registers(dtype)
        self.engine.finalize_object()
        address = self.engine.get_function_address("loop")
        self.loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)
        # The bits of 1.0, or of two of them in bfloat16.
        self.one = 0x3F80_0000 if dtype == "float32" else 0x3F80_3F80

    def run(self) -> list[float]:
        """Runs on one core. The factors are 1, so each sum counts the multiply-adds in its lane."""
        lanes, count = self.registers
        memory = (ctypes.c_uint32 * (lanes * (count + 2)))()
        memory[lanes * count :] = [self.one] * (2 * lanes)
        self.loop(memory)
        return (ctypes.c_float * (lanes * count)).from_buffer(memory)[:]


def step(dtype: str) -> Callable[[], None]:
    loop, threads = Loop(dtype), ThreadPoolExecutor(CORES)

    def run() -> None:
        runs = [threads.submit(loop.run) for _ in range(CORES)]
        assert 2 * sum(sum(each.result()) for each in runs) == flops(dtype), "work was left out"

    return run
