"""Takes a tiny language model through stages of its life in PaddleFormers, in the current folder.

usage: formers_stages.py FAMILY SETTINGS OTHER STAGE...

SETTINGS is JSON: the `config` of the model, and the `arguments` of its trainer. OTHER is the folder
in which the other framework, or one process, trained. Each stage leaves its numbers, or its
failure, in STAGE.json.
"""

import functools
import json
import sys
import traceback
from pathlib import Path

import numpy as np
import paddle
from paddle.distributed import fleet
from paddleformers import peft, trainer, transformers

WORDS, LENGTH, STEPS = 96, 24, 6
_SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 16}
_SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64}


class Progressions(paddle.io.Dataset):
    """Each word is the one before it, plus one or two."""

    def __len__(self):
        return 48

    def __getitem__(self, index):
        words = (7 * index + (1 + index % 2) * np.arange(LENGTH + 1)) % (WORDS - 3) + 3
        return {"input_ids": words[:-1], "labels": words[1:]}


class Losses(trainer.TrainerCallback):
    def __init__(self):
        self.values = []

    def on_log(self, args, state, control, logs, **_):
        self.values += [logs["loss"]] if "loss" in logs else []


class Life:
    def __init__(self, family, settings, other):
        self.kind = getattr(transformers, f"{family}ForCausalLM")
        self.configure = getattr(transformers, f"{family}Config")
        self.settings, self.other = settings, Path(other)
        self.prompt = paddle.to_tensor([[5, 6, 7, 8], [10, 12, 14, 16]])

    @functools.cached_property
    def model(self):
        return self._new_model()

    def _new_model(self):
        sizes = _SIZES | self._own_place()
        model = self.kind(self.configure(vocab_size=WORDS, **sizes, **self.settings["config"]))
        return _with_fixed_weights(model, lambda name: True)

    def _own_place(self):
        """Making the arguments arranges the ranks."""
        if (ranks := self._arguments("trained").tensor_model_parallel_size) <= 1:
            return {}
        rank = fleet.get_hybrid_communicate_group().get_model_parallel_rank()
        return {"tensor_model_parallel_size": ranks, "tensor_parallel_rank": rank}

    def _arguments(self, folder):
        return trainer.TrainingArguments(
            output_dir=folder,
            device="cpu",
            do_train=True,
            max_steps=STEPS,
            save_steps=STEPS // 2,
            logging_steps=1,
            learning_rate=5e-3,
            dataloader_shuffle=False,
            disable_tqdm=True,
            report_to=[],
            **self.settings["arguments"],
        )

    def _trainer(self, model, folder):
        arguments, data = self._arguments(folder), Progressions()
        return trainer.Trainer(model=model, args=arguments, train_dataset=data, eval_dataset=data)

    def _losses(self, model, folder, checkpoint=None):
        run, record = self._trainer(model, folder), Losses()
        run.add_callback(record)
        run.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        return record.values

    def train(self):
        return self._losses(self.model, "trained")

    def evaluate(self):
        return [self._trainer(self.model, "trained").evaluate()["eval_loss"]]

    def resume(self, begun=Path()):
        checkpoint = begun / "trained" / f"checkpoint-{STEPS // 2}"
        return self._losses(self._new_model(), "resumed", checkpoint)

    def resume_other(self):
        return self.resume(self.other)

    def reload(self):
        self.model.save_pretrained("saved")
        if paddle.distributed.get_world_size() > 1:
            paddle.distributed.barrier()
        return self._logits(Path())

    def reload_other(self):
        return self._logits(self.other)

    def _logits(self, folder):
        model = self.kind.from_pretrained(str(folder / "saved"))
        logits = model(self.prompt, return_dict=True).logits
        return logits[:, -1, ::8].astype("float32").flatten().tolist()

    def lora(self):
        config = peft.LoRAConfig(target_modules=[".*o_proj", ".*down_proj"], r=4, dtype="float32")
        model = peft.LoRAModel(self._new_model(), config)
        model.mark_only_lora_as_trainable()
        return self._losses(_with_fixed_weights(model, lambda name: "lora_A" in name), "lora")

    def generate(self):
        self.model.eval()
        words, _ = self.model.generate(
            self.prompt, max_new_tokens=5, decode_strategy="greedy_search"
        )
        return words.flatten().tolist()


def _with_fixed_weights(model, is_chosen):
    rng = np.random.default_rng(1)
    for name, weight in sorted(model.named_parameters()):
        if weight.ndim == 2 and is_chosen(name):
            weight.set_value(_own_part(rng, weight).astype("float32"))
    return model


def _own_part(rng, weight):
    """Of the values that one process would draw."""
    if not weight.is_distributed:
        return rng.normal(0, 0.08, weight.shape)
    group, shape = fleet.get_hybrid_communicate_group().get_model_parallel_group(), [*weight.shape]
    shape[weight.split_axis] *= group.nranks
    return np.split(rng.normal(0, 0.08, shape), group.nranks, weight.split_axis)[group.rank]


if __name__ == "__main__":
    _, family, settings, other, *stages = sys.argv
    life = Life(family, json.loads(settings), other)
    for stage in stages:
        try:
            outcome = {"numbers": getattr(life, stage)()}
        except Exception as error:
            traceback.print_exc()
            outcome = {"cause": " ".join(f"{type(error).__name__}: {error}".split())[:200]}
        if paddle.distributed.get_rank() == 0:
            Path(f"{stage}.json").write_text(json.dumps(outcome))
