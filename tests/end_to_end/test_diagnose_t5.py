import sys

import huggingface_hub
import pytest
import tokenizers
import torch
import transformers

import oarlock as paddle
from examples import diagnose_t5 as example


def tiny_t5(folder, **settings):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(["a river"], show_progress=False, special_tokens=["<pad>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 24, "num_heads": 2, "num_layers": 2}
    config = transformers.T5Config(
        vocab_size=tokenizer.get_vocab_size(), decoder_start_token_id=0, **sizes, **settings
    )
    return transformers.T5ForConditionalGeneration(config).eval()


def their_loss(reference, batch):
    ids, labels = (torch.tensor(each.tolist()) for each in batch)
    with torch.no_grad():
        return reference(ids, attention_mask=ids != example.PAD, labels=labels).loss.item()


def test_the_example_mends_a_t5_whose_feed_forward_overflows(tmp_path, monkeypatch, capsys):
    reference = tiny_t5(tmp_path)
    reference.encoder.block[1].layer[1].DenseReluDense.wo.weight.data *= 5e4
    reference.save_pretrained(tmp_path)
    model = example.load_model(str(tmp_path))
    for batch in example.load_batches(str(tmp_path)):
        assert model(*batch).item() == pytest.approx(their_loss(reference, batch), rel=1e-4)

    arguments = [str(tmp_path), "--steps", "2", "--output", str(tmp_path / "out")]
    monkeypatch.setattr(sys, "argv", ["diagnose_t5.py", *arguments])
    example.main()
    lines = capsys.readouterr().out.splitlines()
    assert (
        "1. Forward overflow at linear, in layer encoder.block.1.layer.1.DenseReluDense.wo" in lines
    )
    float32, half, planned = ([*map(float, each.split(":")[1].split())] for each in lines[-3:])
    assert planned == pytest.approx(float32, abs=0.02) and half != pytest.approx(float32, abs=0.02)
    assert paddle.amp.PrecisionPlan.load(tmp_path / "out" / "plan.json").model == "T5"


def test_flan_t5_small_overflows_in_its_encoder():
    name = "google/flan-t5-small"
    try:
        huggingface_hub.hf_hub_download(name, "config.json")
    except huggingface_hub.errors.LocalEntryNotFoundError:
        pytest.skip(f"Hugging Face cannot be reached, and {name} is not in its local cache")
    model, (batch, _) = example.load_model(name), example.load_batches(name)
    reference = transformers.T5ForConditionalGeneration.from_pretrained(name).eval()
    assert model(*batch).item() == pytest.approx(their_loss(reference, batch), rel=1e-4)

    # Forward alone takes a fraction of the time.
    report = paddle.amp.diagnose(model, paddle.no_grad()(lambda: model(*batch)))
    assert {each.kind for each in report.findings} == {"forward_overflow"}
    assert all(each.layer.startswith("encoder.block.") for each in report.findings)
    assert report.verified and report.half_flops > 0.9
