"""PaddleDetection, on pictures of coloured triangles."""

import json
import re
from pathlib import Path
from typing import ClassVar

import numpy as np
import yaml
from PIL import Image, ImageDraw

from compat.toolkits.processes import Failure
from compat.toolkits.toolkit import Toolkit

# The anchor assigners choose among nine cells of each level, so the coarsest needs that many.
_SIDES = {"PicoDet": 192}
_SIDE, _CLASSES, _BATCH, _STEPS, _KEPT = 96, 3, 2, 3, 10
_NMS = {"nms": {"score_threshold": 0.001, "keep_top_k": _KEPT}}
_PROPOSALS = {"pre_nms_top_n": 100, "post_nms_top_n": 30}
_RCNN = {
    "ResNet": {"depth": 18},
    "FPN": {"out_channel": 32},
    "RPNHead": {"train_proposal": _PROPOSALS, "test_proposal": _PROPOSALS},
    "BBoxAssigner": {"batch_size_per_im": 16},
    "TwoFCHead": {"out_channel": 64},
    "BBoxPostProcess": _NMS,
}
_SIZES = {
    "PP-YOLOE+": {"width_mult": 0.25, "PPYOLOEHead": _NMS, "worker_num": 1},
    # The rate follows the batch's size. At the rate for 256 images, weights that differ by an ulp
    # move Paddle's own third loss by 4e-3.
    "PicoDet": {"PicoHeadV2": _NMS, "LearningRate": {"base_lr": 0.32 * _BATCH / 256}},
    "RT-DETR": {
        "RTDETRTransformer": {"num_queries": 20, "num_denoising": 12, "num_decoder_layers": 2},
        "DETRPostProcess": {"num_top_queries": _KEPT},
    },
    "Faster-R-CNN": _RCNN,
    "Mask-R-CNN": _RCNN | {"MaskFeat": {"out_channel": 16}},
}


class _Untagged(yaml.SafeLoader):
    """Skips the toolkit's own objects, such as `!CosineDecay`."""


_Untagged.add_multi_constructor("!", lambda *_: None)


def _transforms(config: Path):
    """Each reader's lists of transforms, from a config and those that it builds on."""
    settings, found = yaml.load(config.read_text(), _Untagged), {}
    for base in settings.get("_BASE_", ()):
        found |= _transforms(config.parent / base)
    for reader in ("TrainReader", "EvalReader", "TestReader"):
        for key, each in settings.get(reader, {}).items():
            if key.endswith("_transforms") or key == "inputs_def":
                found[reader, key] = each
    return found


def _resized(settings, side, name=None):
    if isinstance(settings, list):
        return [_resized(each, side) for each in settings]
    if not isinstance(settings, dict):
        return settings
    changed = {key: _resized(each, side, key) for key, each in settings.items()}
    if "target_size" in settings:
        changed["target_size"] = [[side, side]] if "Random" in name else [side, side]
    if "image_shape" in settings:
        changed["image_shape"] = [*settings["image_shape"][:-2], side, side]
    return changed


class Detection(Toolkit):
    models: ClassVar = {
        "PP-YOLOE+": "configs/ppyoloe/ppyoloe_plus_crn_s_80e_coco.yml",
        "PicoDet": "configs/picodet/picodet_s_320_coco_lcnet.yml",
        "RT-DETR": "configs/rtdetr/rtdetr_r18vd_6x_coco.yml",
        "Faster-R-CNN": "configs/faster_rcnn/faster_rcnn_r34_fpn_1x_coco.yml",
        "Mask-R-CNN": "configs/mask_rcnn/mask_rcnn_r50_fpn_1x_coco.yml",
    }

    def write_data(self):
        rng, images, objects = np.random.default_rng(0), [], []
        for index in range(2 * _BATCH * _STEPS):
            picture = Image.fromarray(rng.integers(0, 128, (96, 128, 3), dtype=np.uint8))
            for _ in range(2 + index % 2):
                x, y, width, height = rng.uniform([0, 0, 24, 24], [64, 40, 60, 54]).tolist()
                corners = [x, y, x + width, y + height / 3, x + width / 3, y + height]
                kind = int(rng.integers(_CLASSES))
                ImageDraw.Draw(picture).polygon(corners, ("red", "lime", "blue")[kind])
                objects.append(
                    {"id": len(objects) + 1, "image_id": index, "category_id": kind, "iscrowd": 0}
                    | {"bbox": [x, y, width, height], "area": width * height}
                    | {"segmentation": [corners]}
                )
            picture.save(self.data / f"{index}.png")
            images.append({"id": index, "file_name": f"{index}.png", "width": 128, "height": 96})
        kinds = [{"id": each, "name": f"kind{each}"} for each in range(_CLASSES)]
        for name, count in {"train1": len(images) // 2, "train2": len(images), "test": 2}.items():
            shown = [each for each in objects if each["image_id"] < count]
            listing = {"images": images[:count], "annotations": shown, "categories": kinds}
            (self.data / f"{name}.json").write_text(json.dumps(listing | {"info": {}}))

    def _command(self, script, model, folder, processes=1, **settings):
        """The config keeps its name, by which the toolkit looks up `to_static`'s input specs."""
        base, side = self.checkout / self.models[model], _SIDES.get(model, _SIDE)
        place = {"dataset_dir": str(self.data), "image_dir": ""}
        config = {
            "_BASE_": [str(base)],
            "use_gpu": False,
            "pretrain_weights": None,
            "save_dir": str(folder),
            "epoch": 1,
            "log_iter": 1,
            "worker_num": 0,
            "num_classes": _CLASSES,
            "eval_size": [side, side] if model in ("PP-YOLOE+", "PicoDet", "RT-DETR") else None,
            "TrainDataset": place | {"anno_path": f"train{processes}.json"},
            "EvalDataset": place | {"anno_path": "test.json"},
            "TestDataset": place | {"anno_path": "test.json"},
            "TrainReader": {"batch_size": _BATCH},
        }
        for (reader, key), each in _transforms(base).items():
            config.setdefault(reader, {})[key] = _resized(each, side)
        (folder / base.name).write_text(yaml.safe_dump(config | _SIZES[model] | settings))
        return [f"tools/{script}.py", "-c", folder / base.name]

    def train(self, model, folder, amp_level=None, to_static=False, processes=1):
        command = self._command("train", model, folder, processes, amp_level=amp_level or "O1")
        return command + ["--amp"] * bool(amp_level) + ["--to_static"] * to_static

    def resume(self, model, folder, trained):
        return [*self._command("train", model, folder, epoch=2), "-r", trained / "model_final"]

    def evaluate(self, model, folder, trained):
        command = self._command("eval", model, folder, weights=str(trained / "model_final"))
        self._boxes_found = folder / "bbox.json"
        return [*command, "--output_eval", folder]

    def export(self, model, folder, trained):
        command = self._command("export_model", model, folder, weights=str(trained / "model_final"))
        # With PIR on, the script calls `insert` on a set. Paddle 3.3 fails with it off too.
        return ["FLAGS_enable_pir_api=0", *command, "--output_dir", folder]

    def predict(self, model, folder, exported):
        return [
            "deploy/python/infer.py",
            f"--model_dir={exported / Path(self.models[model]).stem}",
            f"--image_file={self.data / '0.png'}",
            f"--output_dir={folder}",
            "--threshold=0",
        ]

    def losses(self, log):
        if "Finish resuming" in log and "Epoch: [0]" in log:
            raise Failure("the resumed run began again at the first epoch")
        return re.findall(r"Epoch: .* loss: (\S+)", log)

    def metrics(self, log):
        """Three steps leave most precisions at zero, so the boxes' scores count too."""
        scores = sorted(each["score"] for each in json.loads(self._boxes_found.read_text()))
        return [*scores, *re.findall(r"Average (?:Precision|Recall) .* = +(\S+)", log)]

    def predictions(self, log, folder):
        rows = re.findall(r"class_id:.*", log)
        return [x for row in rows for x in re.findall(r"-?[\d.]+", row)]


life_cycles = Detection.life_cycles
