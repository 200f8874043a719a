"""PaddleFormers is a package, so its life cycle is a script of ours: `formers_stages`."""

import json
import shutil
from pathlib import Path

import numpy as np

from compat.toolkits.processes import FRAMEWORKS, Failure, run

_SCRIPT = Path(__file__).with_name("formers_stages.py")
# One process serves each group, as most of its time goes to imports.
_OWN = ("train", "evaluate", "resume", "reload", "lora", "generate")
_CROSSED = ("resume_other", "reload_other")
_UNFUSED = {"fuse_rms_norm": False, "fuse_swiglu": False}
_UNIFIED = {f"{each}_checkpoint_format": "unified_checkpoint" for each in ("save", "load")}
_HALF = _UNIFIED | {"amp_master_grad": True}
_RECOMPUTED = {"recompute_granularity": "full", "recompute_method": "uniform"}
# The model's config, and the trainer's arguments.
_VARIANTS = {
    "plain": (_UNFUSED, _UNIFIED),
    "fused": ({"fuse_rms_norm": True, "fuse_swiglu": True}, _UNIFIED),
    "bfloat16": (_UNFUSED, _HALF | {"bf16": True}),
}
_LLAMA_VARIANTS = {
    "float16": (_UNFUSED, _HALF | {"fp16": True}),
    "recompute": (_UNFUSED | _RECOMPUTED | {"recompute_num_layers": 1}, _UNIFIED),
    "default checkpoints": (_UNFUSED, {}),
    "default checkpoints in bfloat16": (_UNFUSED, {"bf16": True, "amp_master_grad": True}),
    "own optimizer": (_UNFUSED, _UNIFIED | {"optim": "adamw_mini"}),
    "two processes": (_UNFUSED, _UNIFIED | {"sharding": ""}),
}
_TENSOR = {"tensor_model_parallel_size": 2}
_SEQUENCE = {"sequence_parallel": True}
# In float32 the package insists on this, with any sharding.
_WHOLE = {"split_param": False}
# The processes, the model's config, and the trainer's arguments. Checkpoints are the default ones.
_LAYOUTS = {
    "default stage 1 in bfloat16": (2, {}, {"bf16": True, "amp_master_grad": True}),
    "stage 1": (2, {}, _WHOLE),
    "stage 2": (2, {}, _WHOLE | {"sharding": "stage2"}),
    "stage 3": (2, {}, _WHOLE | {"sharding": "stage3"}),
    "tensor parallel": (2, {}, _TENSOR),
    "sequence parallel": (2, _SEQUENCE | {"max_sequence_length": 24}, _TENSOR | _SEQUENCE),
    "tensor parallel at stage 2": (4, {}, _TENSOR | _WHOLE | {"sharding": "stage2"}),
}
_BATCH = 4
# The others have nothing new to exchange, or Paddle cannot run them on a CPU.
_EXCHANGED = ("plain", "default checkpoints")


class LifeCycle:
    def __init__(self, family, variant, config, arguments, root):
        self.model, self._family = f"{family}, {variant}", family
        defaults = {"amp_master_grad": False, "per_device_train_batch_size": _BATCH}
        settings = {"config": config, "arguments": defaults | arguments}
        self._settings = json.dumps(settings)
        self.stages = _OWN + (_CROSSED if variant in _EXCHANGED else ())
        self._root, self._done = root / self.model.replace(",", "").replace(" ", "-"), set()
        self._processes = 2 if variant == "two processes" else 1
        # Two frameworks round differently in half.
        self.compared = () if "amp_master_grad" in arguments else self.stages

    def folder(self, framework, stage):
        return self._root / framework / stage

    def run(self, framework, stage):
        numbers = self._numbers(framework, stage)
        if stage.startswith("resume") and self.compared:
            begun = framework if stage == "resume" else _other(framework)
            whole = self._read(self._workplace(begun, _OWN), "train")
            if not np.allclose(numbers, whole[len(whole) // 2 :], atol=1e-3):
                raise Failure("its losses are not those of the run that it continues")
        return numbers

    def _workplace(self, framework, stages):
        return self.folder(framework, f"from-{stages[0]}")

    def _stages_beside(self, stage):
        return _OWN if stage in _OWN else _CROSSED

    def _others_workplace(self, framework):
        return self._workplace(_other(framework), _OWN)

    def _numbers(self, framework, stage):
        stages = self._stages_beside(stage)
        folder = self._workplace(framework, stages)
        if folder not in self._done:
            self._done.add(folder)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            launch = ("-m", "paddle.distributed.launch", f"--nproc_per_node={self._processes}")
            script = (_SCRIPT, self._family, self._settings)
            others = self._others_workplace(framework)
            words = (*(launch if self._processes > 1 else ()), *script, others, *stages)
            run(framework, words, folder, folder)
        return self._read(folder, stage)

    def _read(self, folder, stage):
        if not (file := folder / f"{stage}.json").exists():
            raise Failure(f"its process ended before the {stage} stage")
        outcome = json.loads(file.read_text())
        if not outcome.get("numbers") or not np.isfinite(outcome["numbers"]).all():
            raise Failure(outcome.get("cause", "it gave no finite numbers"))
        return outcome["numbers"]


class SpreadLifeCycle(LifeCycle):
    """Several processes must give the numbers of one, `alone`, and resume its checkpoint too."""

    def __init__(self, variant, processes, config, arguments, alone, root):
        replicas = processes // arguments.get("tensor_model_parallel_size", 1)
        arguments = arguments | {"per_device_train_batch_size": _BATCH // replicas}
        super().__init__("Llama", variant, _UNFUSED | config, arguments, root)
        self.stages = ("train", "evaluate", "resume", "resume_other", "reload", "lora")
        self._processes, self._alone = processes, alone
        self._tolerance = 1e-4 if self.compared else 3e-2

    def run(self, framework, stage):
        if framework == "paddle" and self._processes > 2:
            raise Failure("not run, as its fleet.init hangs in four processes on a CPU")
        # A resumed run must go on as an unbroken one does.
        expected = self._alone._numbers(framework, "train" if "resume" in stage else stage)
        expected = expected[len(expected) // 2 :] if "resume" in stage else expected
        numbers = self._numbers(framework, stage)
        if len(numbers) != len(expected):
            raise Failure(f"{len(numbers)} numbers, and one process gives {len(expected)}")
        if (error := np.abs(np.subtract(numbers, expected)).max()) > self._tolerance:
            raise Failure(f"it differs from one process by {error:.1e}")
        return numbers

    def _stages_beside(self, stage):
        return self.stages

    def _others_workplace(self, framework):
        return self._alone._workplace(framework, _OWN)


def _other(framework):
    return FRAMEWORKS[framework == "paddle"]


def life_cycles(checkout, root):
    chosen = {"Llama": _VARIANTS | _LLAMA_VARIANTS, "Ernie4_5": _VARIANTS}
    cycles = {
        (family, variant): LifeCycle(family, variant, *settings, root)
        for family, variants in chosen.items()
        for variant, settings in variants.items()
    }
    spread = [
        SpreadLifeCycle(variant, *layout, cycles["Llama", _alone_for(layout[-1])], root)
        for variant, layout in _LAYOUTS.items()
    ]
    return [*cycles.values(), *spread]


def _alone_for(arguments):
    return "default checkpoints in bfloat16" if "bf16" in arguments else "default checkpoints"
