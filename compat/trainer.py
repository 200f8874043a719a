"""Trains a small BERT with PaddleNLP's Trainer, at each mixed-precision setting.

`python -m compat.trainer FOLDER` trains and saves on the way. With `resume` after the folder it
goes on from the middle checkpoint, and writes a verdict on each setting.
"""

import itertools
import json
import sys
import traceback
from pathlib import Path

import numpy as np
import paddle

from compat.offline import go_offline

SETTINGS = list(itertools.product(("bf16", "fp16"), ("O1", "O2")))
_STEPS = 40


def examples():
    """The label says which half of the vocabulary the tokens come from."""
    rng = np.random.default_rng(0)
    # One epoch. The Trainer shuffles a later one anew when it resumes, on either framework.
    labels = rng.integers(2, size=_STEPS * 8)
    return [{"input_ids": rng.integers(1, 50, 12) + 50 * y, "labels": int(y)} for y in labels]


def train(folder, half, level, checkpoint=None):
    from paddlenlp.datasets import MapDataset
    from paddlenlp.trainer import Trainer, TrainingArguments
    from paddlenlp.transformers import BertConfig, BertForSequenceClassification

    paddle.seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    model = BertForSequenceClassification(BertConfig(vocab_size=100, num_hidden_layers=2, **sizes))
    arguments = TrainingArguments(
        output_dir=str(folder),
        device="cpu",
        max_steps=_STEPS,
        save_steps=_STEPS // 2 + 3,
        logging_steps=4,
        learning_rate=3e-3,
        fp16_opt_level=level,
        report_to=[],
        disable_tqdm=True,
        **{half: True},
    )
    data = MapDataset(examples())
    trainer = Trainer(model, args=arguments, train_dataset=data, eval_dataset=data)
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.save_model()
    losses = [each["loss"] for each in trainer.state.log_history if "loss" in each]
    return model, losses[0], trainer.evaluate()["eval_loss"]


def resume(folder, half, level):
    (checkpoint,) = folder.glob("checkpoint-*")
    model, first, last = train(folder / "resumed", half, level, str(checkpoint))
    unbroken = paddle.load(str(folder / "model_state.pdparams"))
    is_same = all(
        np.array_equal(x.numpy(), unbroken[k].numpy()) for k, x in model.state_dict().items()
    )
    dtype = model.classifier.weight.dtype
    wanted = {"bf16": paddle.bfloat16, "fp16": paddle.float16}[half]
    is_trained = last < first / 4 and dtype == (wanted if level == "O2" else paddle.float32)
    return {
        "trains": (is_trained, f"loss {first:.3f} to {last:.3f}, weights {dtype}"),
        "resumes": (is_same, "the same bits" if is_same else "other weights than an unbroken run"),
    }


if __name__ == "__main__":
    go_offline()
    root = Path(sys.argv[1])
    for half, level in SETTINGS:
        key = f"trainer.{half}_{level}"
        try:
            if sys.argv[2:] == ["resume"]:
                verdicts = resume(root / key, half, level)
                (root / f"{key}.verdicts").write_text(json.dumps(verdicts))
            else:
                train(root / key, half, level)
        except Exception:
            traceback.print_exc()
