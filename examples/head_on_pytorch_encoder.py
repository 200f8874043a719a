"""Trains a Paddle head on a Hugging Face PyTorch encoder: one backward pass, one optimizer."""

from __future__ import annotations

import argparse
import itertools

import numpy as np
import transformers

import oarlock as paddle
from oarlock import nn

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SUBJECTS = ("boat", "crew", "race", "coach", "river", "start")
# The last two of each kind are kept for the test.
OPINIONS = (
    ("awful", "dreadful", "poor", "terrible", "miserable", "horrible"),
    ("great", "splendid", "lovely", "excellent", "superb", "wonderful"),
)


class Classifier(nn.Layer):
    def __init__(self, encoder: transformers.PreTrainedModel) -> None:
        super().__init__()
        self.encoder = paddle.interop.as_layer(encoder)
        self.head = nn.Linear(encoder.config.hidden_size, len(OPINIONS))

    def forward(self, input_ids: paddle.Tensor, attention_mask: paddle.Tensor) -> paddle.Tensor:
        hidden = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask.astype(hidden.dtype).unsqueeze(-1)
        return self.head((hidden * mask).sum(axis=1) / mask.sum(axis=1))


def reviews(tokenizer: transformers.PreTrainedTokenizerBase, words: slice) -> list[paddle.Tensor]:
    """Token ids, their mask, and the labels."""
    rows = [
        (f"the {subject} was {word}", label)
        for label, kind in enumerate(OPINIONS)
        for subject, word in itertools.product(SUBJECTS, kind[words])
    ]
    tokens = tokenizer([text for text, _ in rows], padding=True, return_tensors="pt")
    labels = paddle.to_tensor([label for _, label in rows])
    ids, mask = (paddle.from_torch(tokens[key]) for key in ("input_ids", "attention_mask"))
    return [ids.to(labels.place), mask.to(labels.place), labels]


def main(argv: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rate", type=float, default=1e-4)
    arguments = parser.parse_args(argv)

    paddle.seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = Classifier(transformers.AutoModel.from_pretrained(arguments.model))
    model.to(paddle.get_device()).train()
    clip = nn.ClipGradByGlobalNorm(1.0)
    optimizer = paddle.optimizer.AdamW(
        arguments.rate, parameters=model.parameters(), grad_clip=clip
    )

    *inputs, labels = reviews(tokenizer, slice(-2))
    for step in range(1, arguments.steps + 1):
        loss = nn.functional.cross_entropy(model(*inputs), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        if step == 1 or step % 5 == 0:
            print(f"step {step}: loss {loss.item():.4f}")

    *inputs, labels = reviews(tokenizer, slice(-2, None))
    with paddle.no_grad():
        accuracy = float(np.mean(model.eval()(*inputs).argmax(axis=1).numpy() == labels.numpy()))
    print(f"accuracy on words that training never saw: {accuracy:.0%}")
    return accuracy


if __name__ == "__main__":
    main()
