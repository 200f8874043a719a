"""The stages of one model's life in a toolkit. Each gives numbers, or raises `Failure`."""

import re
from pathlib import Path

import numpy as np

from compat.toolkits.processes import FRAMEWORKS, Failure, run

# In order: a stage reads what earlier ones left.
STAGES = (
    "losses",
    "train",
    "O1",
    "O2",
    "to_static",
    "processes",
    "evaluate",
    "resume",
    "resume_other",
    "export",
    "predict",
)
# From one start, so the frameworks must agree.
COMPARED = ("losses", "evaluate", "predict")
_RANKED = Path(__file__).with_name("ranked.py")


class LifeCycle:
    stages, compared = STAGES, COMPARED

    def __init__(self, toolkit, model, root: Path):
        self.toolkit, self.model, self.root = toolkit, model, root

    def folder(self, framework, stage):
        return self.root / framework / stage

    def run(self, framework, stage):
        kit, model, folder = self.toolkit, self.model, self.folder(framework, stage)
        other = FRAMEWORKS[framework == "paddle"]
        # Paddle's weights serve both frameworks, so that their results can be compared.
        trained = self.folder("paddle", "train")
        # Leaves in the log what really ran in half, and what was captured.
        report = ("--report",) if framework == "oarlock" else ()

        def log_of(*words):
            return run(framework, words, folder, kit.checkout, kit.import_paths)

        def losses_of(*words):
            return _finite(kit.losses(log_of(*words)), "loss")

        match stage:
            case "losses":
                (pins := self.root / "pinned").mkdir(exist_ok=True)
                log = log_of("-m", "compat.toolkits.pinned", pins, *kit.train(model, folder))
                return _finite(re.findall(r"pinned loss: (\S+)", log), "loss")
            case "train":
                return losses_of(*kit.train(model, folder))
            case "O1" | "O2":
                return losses_of(*report, *kit.train(model, folder, amp_level=stage))
            case "to_static":
                return losses_of(*report, *kit.train(model, folder, to_static=True))
            case "processes":
                launch = ("-m", "paddle.distributed.launch", "--nproc_per_node=2")
                script = (_RANKED, folder, *kit.train(model, folder, processes=2))
                losses = losses_of(*launch, "--log_dir", folder / "ranks", *script)
                digests = [each.read_text() for each in folder.glob("rank-*.sha256")]
                if len(digests) != 2:
                    raise Failure("the processes did not share a model")
                if digests[0] != digests[1]:
                    raise Failure("the processes ended with different weights")
                return losses
            case "evaluate":
                return _finite(kit.metrics(log_of(*kit.evaluate(model, folder, trained))), "metric")
            case "resume" | "resume_other":
                begun = self.folder(framework if stage == "resume" else other, "train")
                return losses_of(*kit.resume(model, folder, begun))
            case "export":
                log_of(*kit.export(model, folder, trained))
                return _finite([x.stat().st_size for x in folder.rglob("*.pdiparams")], "weights")
            case "predict":
                log = log_of(*kit.predict(model, folder, self.folder(framework, "export")))
                return _finite(kit.predictions(log, folder), "prediction")


def _finite(numbers, what):
    numbers = [float(each) for each in numbers]
    if not numbers:
        raise Failure(f"it gave no {what}")
    if not np.isfinite(numbers).all():
        raise Failure(f"a {what} is not finite")
    return numbers
