"""PaddleClas: two convolutional networks and a vision transformer."""

import re
from typing import ClassVar

import cv2
import numpy as np

from compat.toolkits.processes import Failure
from compat.toolkits.toolkit import Toolkit

_STEPS, _BATCH, _CLASSES = 3, 4, 8
_SIDE = 64
# The configs' rates are for batches of thousands, and soon leave batch norm's statistics far behind
# the weights. So a plain run saves after each step, and what is served is the last calm checkpoint.
_STEP_BY_STEP = {"Global.epochs": _STEPS, "Global.iter_per_epoch": 1, "Global.save_interval": 1}
_SERVED = {"PP-HGNetV2": "epoch_1", "PP-LCNet": "epoch_2", "DeiT": "epoch_3"}
_NUMBER = r"-?\d+\.?\d*(?:e-?\d+)?"


class PaddleClas(Toolkit):
    models: ClassVar = {
        "PP-HGNetV2": "ppcls/configs/ImageNet/PPHGNetV2/PPHGNetV2_B0.yaml",
        "PP-LCNet": "ppcls/configs/ImageNet/PPLCNet/PPLCNet_x1_0.yaml",
        "DeiT": "ppcls/configs/ImageNet/DeiT/DeiT_tiny_patch16_224.yaml",
    }

    def __init__(self, checkout, data):
        super().__init__(checkout, data)
        self.import_paths = (data / "installed",)

    def write_data(self):
        rng, lines = np.random.default_rng(0), []
        (self.data / "images").mkdir()
        for at in range(2 * _STEPS * _BATCH):
            patches = rng.integers(0, 256, (4, 4, 3), np.uint8)
            image = cv2.resize(patches, (96, 80)) // 2 + rng.integers(0, 128, (80, 96, 3), np.uint8)
            cv2.imwrite(str(self.data / "images" / f"{at}.png"), image)
            lines.append(f"{at}.png {at % _CLASSES}\n")
        # Two processes need twice the examples.
        for processes in (1, 2):
            share = lines[: processes * _STEPS * _BATCH]
            (self.data / f"labels-{processes}.txt").write_text("".join(share))
        # The predictor script imports the checkout as a package, which imports `ppcls` by name.
        (self.data / "installed").mkdir()
        (self.data / "installed" / "paddleclas").symlink_to(self.checkout)
        (self.data / "installed" / "ppcls").symlink_to(self.checkout / "ppcls")

    def train(self, model, folder, amp_level=None, to_static=False, processes=1):
        options = {"AMP.use_amp": True, "AMP.level": amp_level} if amp_level else {}
        options |= {"Global.to_static": True} if to_static else {}
        if not options and processes == 1:
            options = _STEP_BY_STEP
        return "tools/train.py", *self._config(model, folder, options, processes)

    def resume(self, model, folder, trained):
        options = _STEP_BY_STEP | {"Global.epochs": 4, "Global.checkpoints": trained / "epoch_2"}
        return "tools/train.py", *self._config(model, folder, options)

    def evaluate(self, model, folder, trained):
        options = {"Global.pretrained_model": trained / _SERVED[model]}
        return "tools/eval.py", *self._config(model, folder, options)

    def export(self, model, folder, trained):
        options = {"Global.pretrained_model": trained / _SERVED[model]}
        options |= {"Global.save_inference_dir": folder}
        return "tools/export_model.py", *self._config(model, folder, options)

    def predict(self, model, folder, exported):
        options = {
            "Global.use_gpu": False,
            "Global.cpu_num_threads": 1,
            "Global.inference_model_dir": exported,
            "Global.infer_imgs": self.data / "images",
            "Global.batch_size": 5,
            "PreProcess.transform_ops.0.ResizeImage.resize_short": _SIDE,
            "PreProcess.transform_ops.1.CropImage.size": _SIDE,
            "PostProcess.Topk.class_id_map_file": "ppcls/utils/imagenet1k_label_list.txt",
            "PostProcess.SavePreLabel.save_dir": folder,
        }
        config = "deploy/configs/inference_cls.yaml"
        return "deploy/python/predict_cls.py", "-c", config, *_overrides(options)

    def losses(self, log):
        """Each is the epoch's mean so far."""
        if "Finish load checkpoints" in log and re.search(r"\[Epoch [12]/", log):
            raise Failure("it repeated an epoch")
        return re.findall(r"\[Train\].*\[Iter.* loss: ([^,]+),", log)

    def metrics(self, log):
        return re.findall(r": ([^,\s]+)", "".join(re.findall(r"\[Eval\].*\[Avg\](.*)", log)))

    def predictions(self, log, folder):
        """Each image's five best classes, and their scores."""
        return re.findall(_NUMBER, "".join(re.findall(r"class id\(s\):(.*), label_name", log)))

    def _config(self, model, folder, stage_options, processes=1):
        options = {
            "Global.device": "cpu",
            "Global.output_dir": folder,
            "Global.epochs": 1,
            "Global.eval_during_train": False,
            "Global.save_interval": 0,
            "Global.print_batch_step": 1,
            "Global.image_shape": [3, _SIDE, _SIDE],
            "AMP.use_amp": False,
            "Arch.pretrained": False,
            "Arch.class_num": _CLASSES,
            "DataLoader.Train.dataset.transform_ops.1.RandCropImage.size": _SIDE,
            "DataLoader.Eval.dataset.transform_ops.1.ResizeImage.resize_short": _SIDE,
            "DataLoader.Eval.dataset.transform_ops.2.CropImage.size": _SIDE,
        }
        for part, shares in (("Train", processes), ("Eval", 1)):
            options |= {
                f"DataLoader.{part}.dataset.image_root": self.data / "images",
                f"DataLoader.{part}.dataset.cls_label_path": self.data / f"labels-{shares}.txt",
                f"DataLoader.{part}.sampler.batch_size": _BATCH,
                f"DataLoader.{part}.loader.num_workers": 0,
            }
        if model != "PP-LCNet":
            options["DataLoader.Train.dataset.transform_ops.3.TimmAutoAugment.img_size"] = _SIDE
        if model == "DeiT":  # The one model that tries the loader's processes.
            options |= {"Arch.img_size": _SIDE, "DataLoader.Train.loader.num_workers": 1}
        return "-c", self.models[model], *_overrides(options | stage_options)


def _overrides(options):
    return [word for name, value in options.items() for word in ("-o", f"{name}={value}")]


life_cycles = PaddleClas.life_cycles
