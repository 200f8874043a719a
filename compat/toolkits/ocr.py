"""PaddleOCR: a detector, three readers and a table model."""

import json
import re
from typing import ClassVar

import cv2
import lmdb
import numpy as np
import yaml

from compat.toolkits.processes import Failure
from compat.toolkits.toolkit import Toolkit

_STEPS, _BATCH = 3, 2
_PAGE = 96  # The side of a page or a table, in pixels.
_LETTERS = "ppocr/utils/en_dict.txt"
_NUMBER = r"-?\d+\.?\d*(?:e-?\d+)?"
_DATA = {"PP-OCRv5_det": "pages", "SLANet": "tables"}  # The others read words.
# By the name of a transform, its sizes.
_SIZES = {
    "EastRandomCropData": {"size": [_PAGE, _PAGE]},
    "DetResizeForTest": {"image_shape": [_PAGE, _PAGE]},
    "ResizeTableImage": {"max_len": _PAGE},
    "PaddingTableImage": {"size": [_PAGE, _PAGE]},
}


class PaddleOCR(Toolkit):
    models: ClassVar = {
        "PP-OCRv5_det": "configs/det/PP-OCRv5/PP-OCRv5_mobile_det.yml",
        "PP-OCRv5_rec": "configs/rec/PP-OCRv5/PP-OCRv5_mobile_rec.yml",
        "SVTR": "configs/rec/rec_svtrnet.yml",
        "SLANet": "configs/table/SLANet.yml",
        "PP-OCRv3_distillation": "configs/rec/PP-OCRv3/PP-OCRv3_mobile_rec_distillation.yml",
    }

    def write_data(self):
        rng = np.random.default_rng(0)
        for kind, draw in {"pages": _page, "words": _word, "tables": _table}.items():
            (self.data / kind).mkdir()
            lines = []
            for at in range(2 * _STEPS * _BATCH):
                image, line = draw(rng, f"{at}.png")
                cv2.imwrite(str(self.data / kind / f"{at}.png"), image)
                lines.append(line)
            # Two processes need twice the examples.
            for processes in (1, 2):
                share = lines[: processes * _STEPS * _BATCH]
                (self.data / f"{kind}-{processes}.txt").write_text("\n".join(share) + "\n")
                # LMDB opens a folder only once in a process.
                for part in ("Train", "Eval") if kind == "words" else ():
                    _write_lmdb(self.data / f"{part}-{processes}", self.data / kind, share)

    def train(self, model, folder, amp_level=None, to_static=False, processes=1):
        options = {"use_amp": True, "amp_level": amp_level} if amp_level else {}
        options |= {"to_static": True} if to_static else {}
        return "tools/train.py", *self._config(model, folder, processes, **options)

    def resume(self, model, folder, trained):
        options = {"epoch_num": 2, "checkpoints": str(trained / "latest")}
        return "tools/train.py", *self._config(model, folder, **options)

    def evaluate(self, model, folder, trained):
        return "tools/eval.py", *self._config(model, folder, checkpoints=str(trained / "latest"))

    def export(self, model, folder, trained):
        options = {"checkpoints": str(trained / "latest"), "save_inference_dir": str(folder)}
        return "tools/export_model.py", *self._config(model, folder, **options)

    def predict(self, model, folder, exported):
        image = self.data / _DATA.get(model, "words") / "0.png"
        options = {"use_gpu": False, "cpu_threads": 1, "image_dir": image}
        # By default Paddle's predictor uses oneDNN, which fails on Paddle's own exports.
        options |= {"enable_mkldnn": False, "save_log_path": folder / "predictor.log"}
        if model == "PP-OCRv5_det":
            script = "tools/infer/predict_det.py"
            options |= {"det_model_dir": exported, "draw_img_save_dir": folder}
            options |= {"det_db_box_thresh": 0.1}
        elif model == "SLANet":
            script = "ppstructure/table/predict_structure.py"
            options |= {"table_model_dir": exported, "output": folder, "table_max_len": _PAGE}
            options |= {"table_char_dict_path": "ppocr/utils/dict/table_structure_dict.txt"}
        else:
            script = "tools/infer/predict_rec.py"
            student = exported / "Student" if "distillation" in model else exported
            options |= {"rec_model_dir": student, "rec_char_dict_path": _LETTERS}
            if model == "SVTR":
                options |= {"rec_algorithm": "SVTR", "rec_image_shape": "3,64,256"}
                options |= {"rec_char_dict_path": "ppocr/utils/ic15_dict.txt"}
        return script, *(f"--{name}={value}" for name, value in options.items())

    def losses(self, log):
        if "resume from" in log and "epoch: [1/" in log:
            raise Failure("it began again at the first epoch")
        return re.findall(r"global_step: .*?, loss: ([^,]+),", log)

    def metrics(self, log):
        found = re.findall(r"INFO: (\w+):(\S+)$", log.partition("metric eval")[2], re.MULTILINE)
        return [value for name, value in found if name != "fps"]

    def predictions(self, log, folder):
        """Boxes' corners, or a word's letters and its score, or a table's tags and its cells."""
        if found := re.search(r"Predicts of \S+?:\((['\"])(.*)\1, (\S+)\)", log):
            return [*map(ord, found[2]), found[3]] if found[2] else []
        if found := re.search(r"result: \[(.*'</html>')\], (.*)", log):
            return [*map(len, found[1].split(", ")), *re.findall(_NUMBER, found[2])]
        return re.findall(_NUMBER, "".join(re.findall(r"\.png\t(.*)", log)))

    def _config(self, model, folder, processes=1, **options):
        """A copy of the model's config, since `-o` cannot reach the sizes inside a list."""
        config = yaml.safe_load((self.checkout / self.models[model]).read_text())
        settings = config["Global"]
        settings |= {"use_gpu": False, "pretrained_model": None, "save_model_dir": str(folder)}
        settings |= {"epoch_num": 1, "save_epoch_step": 9, "print_batch_step": 1}
        settings |= {"log_smooth_window": 1, **options}
        if model == "PP-OCRv5_det":
            settings["d2s_train_image_shape"] = [3, _PAGE, _PAGE]
        elif model == "SLANet":
            config["Architecture"]["Backbone"]["pretrained"] = False
            # Paddle has that layer only for GPUs, and would leave us nothing to compare with.
            settings["use_sync_bn"] = folder.parent.name != "paddle"
        elif model == "SVTR":
            if folder.name != "losses":  # Three steps at a higher rate teach it to read nothing.
                config["Optimizer"]["lr"]["warmup_epoch"] = 200
        else:
            settings["character_dict_path"] = _LETTERS
        if sampler := config["Train"].get("sampler"):
            sampler |= {"first_bs": _BATCH, "scales": [[320, 48]]}
        for part, shares in (("Train", processes), ("Eval", 1)):
            self._shrink(config, part, _DATA.get(model, "words"), shares)
        if model == "PP-OCRv5_det":  # The one model that tries the loader's processes.
            config["Train"]["loader"]["num_workers"] = 1
        (folder / "given.yml").write_text(yaml.safe_dump(config, sort_keys=False))
        return "-c", folder / "given.yml"

    def _shrink(self, config, part, kind, shares):
        loader, dataset = config[part]["loader"], config[part]["dataset"]
        loader["num_workers"] = 0
        loader["batch_size_per_card"] = min(loader["batch_size_per_card"], _BATCH)
        if dataset["name"] == "LMDBDataSet":
            dataset["data_dir"] = str(self.data / f"{part}-{shares}")
        else:
            dataset["data_dir"] = str(self.data / kind)
            dataset["label_file_list"] = [str(self.data / f"{kind}-{shares}.txt")]
        for transform in dataset["transforms"]:
            for name in transform.keys() & _SIZES:
                transform[name] = (transform[name] or {}) | _SIZES[name]


def _paper(rng, height, width):
    return rng.integers(200, 256, (height, width, 3), np.uint8)


def _write_word(rng, image, left, top):
    """Four letters, in a box of 56 by 20 pixels."""
    word = "".join(rng.choice(list("abcdehknorsuvxz0123456789"), 4))
    cv2.putText(image, word, (left + 2, top + 16), cv2.FONT_HERSHEY_SIMPLEX, 0.65, (0, 0, 0), 2)
    return word


def _word(rng, name):
    image = _paper(rng, 24, 64)
    return image, f"{name}\t{_write_word(rng, image, 4, 2)}"


def _page(rng, name):
    image, words = _paper(rng, _PAGE, _PAGE), []
    for top in (12, 56):
        left = int(rng.integers(4, 36))
        corners = [[left, top], [left + 56, top], [left + 56, top + 20], [left, top + 20]]
        words.append({"transcription": _write_word(rng, image, left, top), "points": corners})
    return image, f"{name}\t{json.dumps(words)}"


def _table(rng, name):
    image, cells = _paper(rng, _PAGE, 128), []
    rows = int(rng.integers(1, 4))
    for top in range(4, 30 * rows, 30):
        for left in (4, 68):
            box = [left, top, left + 56, top + 20]
            cv2.rectangle(image, box[:2], box[2:], (0, 0, 0))
            cells.append({"tokens": list(_write_word(rng, image, left, top)), "bbox": box})
    tags = ["<tbody>", *["<tr>", *["<td>", "</td>"] * 2, "</tr>"] * rows, "</tbody>"]
    html = {"structure": {"tokens": tags}, "cells": cells}
    return image, json.dumps({"filename": name, "html": html})


def _write_lmdb(path, images, lines):
    with lmdb.open(str(path)) as database, database.begin(write=True) as entries:
        entries.put(b"num-samples", b"%d" % len(lines))
        for at, line in enumerate(lines, 1):
            name, word = line.split("\t")
            entries.put(b"image-%09d" % at, (images / name).read_bytes())
            entries.put(b"label-%09d" % at, word.encode())


life_cycles = PaddleOCR.life_cycles
