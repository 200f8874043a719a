import json
import re
import shutil
import sys

import huggingface_hub
import numpy as np
import pytest
import tokenizers
import torch
import transformers

import oarlock as paddle
from benchmarks import finetuning
from examples import finetune_gpt2 as example

TEXT = "A rower pulls the oar, and the oarlock holds it. "


def ours(source):
    return example.load_model(source, example.load_config(source))


def theirs(source):
    return transformers.GPT2LMHeadModel.from_pretrained(source).eval()


def largest_logit_gap(model, reference, ids):
    with paddle.no_grad(), torch.no_grad():
        expected = reference(torch.tensor(ids)).logits.numpy()
        return np.abs(model(paddle.to_tensor(ids)).numpy() - expected).max()


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([TEXT], show_progress=False)
    # Published tokenizers may come with a limit, which must not cut the text short.
    tokenizer.enable_truncation(8)
    tokenizer.save(str(folder / "tokenizer.json"))
    sizes = {"n_positions": 16, "n_embd": 32, "n_head": 2, "n_layer": 2, "n_inner": 48}
    config = transformers.GPT2Config(
        vocab_size=tokenizer.get_vocab_size(),
        bos_token_id=0,
        eos_token_id=0,
        layer_norm_epsilon=1e-2,
        initializer_range=0.2,
        **sizes,
    )
    torch.manual_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    (folder / "text").write_text(TEXT * 40)
    return folder


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


@pytest.fixture
def run(folder, capsys):
    """Runs the example on the tiny model, and returns the figures that the benchmark reads."""

    def run(*arguments):
        tiny = [folder / "text", "--model", folder, "--context", 16, "--rate", 1e-2]
        example.main([*map(str, [*tiny, *arguments])])
        output = capsys.readouterr().out
        return [float(re.search(each, output)[1]) for each in finetuning.FIGURES.values()]

    return run


def test_distilgpt2_gives_the_logits_and_the_greedy_text_of_transformers():
    name = example.DEFAULT_MODEL
    try:
        huggingface_hub.hf_hub_download(name, "config.json")
    except huggingface_hub.errors.LocalEntryNotFoundError:
        pytest.skip(f"Hugging Face cannot be reached, and {name} is not in its local cache")
    model, reference = ours(name), theirs(name)
    ids = example.load_tokenizer(name).encode(TEXT.strip()).ids
    assert ids == transformers.AutoTokenizer.from_pretrained(name).encode(TEXT.strip())
    assert largest_logit_gap(model, reference, [ids, ids[::-1]]) < 1e-3

    expected = reference.generate(torch.tensor([ids]), max_new_tokens=12, do_sample=False)
    with paddle.no_grad():
        for _ in range(12):
            ids.append(int(model(paddle.to_tensor([ids]))[0, -1].argmax()))
    assert [ids] == expected.tolist()


def test_a_folder_gives_the_loss_and_the_tied_gradient_of_transformers(folder, rng):
    model, reference = ours(str(folder)), theirs(folder)
    windows = rng.integers(256, size=(3, 16))
    assert largest_logit_gap(model, reference, windows) < 1e-5

    trainer = example.Trainer(model, example.parse_options(["--dtype", "float32"]))
    expected = reference(torch.tensor(windows), labels=torch.tensor(windows)).loss
    assert trainer.validation_loss(windows, batch=2) == pytest.approx(expected.item(), rel=1e-5)
    expected.backward()
    trainer.losses(windows).mean().backward()
    np.testing.assert_allclose(
        model.wte.weight.grad.numpy(), reference.lm_head.weight.grad, atol=1e-5
    )


def test_every_precision_lowers_the_loss_as_float32_does(run):
    _, before, after, _ = run("--dtype", "float32")
    assert after < 0.5 * before
    for dtype in ("bfloat16", "float16"):
        assert run("--dtype", dtype)[1:3] == pytest.approx([before, after], rel=0.03)


def test_the_seed_decides_the_result(run):
    first, again, other = (run("--steps", 3, "--seed", seed)[2] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset the peak")
def test_the_peak_counts_freed_memory_until_it_is_reset():
    assert example.reset_peak_memory()
    start = example.peak_memory()
    np.ones(200 << 20, np.uint8)
    assert example.peak_memory() - start == pytest.approx(200, abs=20)
    example.reset_peak_memory()
    assert example.peak_memory() - start < 20


def test_a_missing_model_is_named(run, tmp_path):
    # An absolute path is no name on the hub, so the client refuses it without a request.
    with pytest.raises(SystemExit, match=r"error: .*nowhere is not a folder, and Hugging Face"):
        run("--model", tmp_path / "nowhere")


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors", "text"])
def test_a_damaged_or_missing_file_is_named(run, folder, name):
    (folder / name).write_bytes(b"\xff damaged")
    with pytest.raises(SystemExit, match=f"error: .*{name}"):
        run()
    (folder / name).unlink()
    with pytest.raises(SystemExit, match=f"error: .*{name}"):
        run()


@pytest.mark.parametrize(
    "change, words",
    [
        ({"model_type": "bert"}, "model_type 'bert'"),
        ({"tie_word_embeddings": False}, "tie_word_embeddings False"),
        ({"n_layer": 1}, "disagree on whether there is h.1"),
        ({"n_layer": 3}, "disagree on whether there is h.2"),
        ({"n_inner": 64}, "disagree on the shape of h.0.mlp.c_fc.weight"),
        ({"n_positions": 8}, "--context is 16, but .* reads 8"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(run, folder, change, words):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(SystemExit, match=f"error: .*{words}"):
        run()


@pytest.mark.parametrize("length", [0, 169])
def test_too_little_text_is_refused_and_just_enough_will_do(run, folder, length):
    (folder / "text").write_text("z" * length)
    with pytest.raises(SystemExit, match=f"text has {length} tokens, .* --context 16 needs 170"):
        run()
    (folder / "text").write_text("z" * 170)
    _, before, after, _ = run("--steps", 3)
    assert after < before
