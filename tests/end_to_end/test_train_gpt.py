import re

import numpy as np
import pytest

import oarlock as paddle
from examples import train_gpt
from support.real_paddle import plain


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """Runs a narrower copy of the example, and returns what it printed."""
    for name, value in {"WIDTH": 32, "DEPTH": 1, "CONTEXT": 32, "PEAK_RATE": 1e-2}.items():
        monkeypatch.setattr(train_gpt, name, value)

    def run(*arguments):
        train_gpt.main([*map(str, arguments), "--checkpoint", str(tmp_path / "new" / "gpt")])
        return capsys.readouterr().out

    return run


def figures(output):
    return map(float, re.search(r"validation loss (\S+) .* unigram entropy (\S+)", output).groups())


def test_every_precision_beats_the_unigram_entropy_and_ends_near_float32(run):
    wide, entropy = figures(run("--steps", 150, "--dtype", "float32"))
    assert wide < 0.85 * entropy
    for dtype in ("float16", "bfloat16"):
        for level in ("O1", "O2"):
            output = run("--steps", 150, "--dtype", dtype, "--level", level, "--device", "cpu")
            assert next(figures(output)) == pytest.approx(wide, rel=0.02)
            assert all(words in output for words in ("captured", "tokens/s", "sample:"))
            assert ("loss scale" in output) == (dtype == "float16")


def test_the_step_is_recorded_once_or_twice_and_ends_at_the_eager_loss(run, monkeypatch):
    trainers, train = [], train_gpt.train
    monkeypatch.setattr(train_gpt, "train", lambda *args: trainers.append(args[0]) or train(*args))
    captured, eager = run("--steps", 100), run("--steps", 100, "--eager")
    assert "bfloat16 O2 on cpu, captured" in captured and "bfloat16 O2 on cpu, eager" in eager
    assert 1 <= trainers[0].update.get_traced_count() <= 2
    assert not hasattr(trainers[1].update, "get_traced_count")
    assert next(figures(captured)) == pytest.approx(next(figures(eager)), rel=0.01)


def test_an_interrupted_run_resumes_to_the_same_bits(run, tmp_path, monkeypatch):
    def final_weights():
        return plain(paddle.load(tmp_path / "new" / "gpt")["model"])

    run("--steps", 8)
    expected, save = final_weights(), train_gpt.Trainer.save

    def save_and_stop(trainer, path):
        save(trainer, path)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(train_gpt, "STEPS_PER_CHECKPOINT", 3)
        patch.setattr(train_gpt.Trainer, "save", save_and_stop)
        run("--steps", 8)
    assert "from step 3" in run("--steps", 8, "--resume")
    np.testing.assert_equal(final_weights(), expected)


def test_a_run_resumes_in_another_precision(run):
    run("--steps", 2, "--dtype", "bfloat16")
    for steps, dtype in ((3, "float32"), (4, "float16")):
        assert f"from step {steps - 1}" in run("--steps", steps, "--dtype", dtype, "--resume")


def test_any_bytes_will_do_and_the_sample_holds_no_control_codes(run, tmp_path):
    (tmp_path / "text").write_bytes(b"\x1b[2J\xff\x00[red]" * 40)
    assert "\x1b" not in run(tmp_path / "text", "--steps", 2).split("sample:")[1]


@pytest.mark.parametrize(
    "arguments, words",
    [(["missing.txt"], "missing.txt"), (["--device", "abacus"], "abacus"), (["--resume"], "gpt")],
)
def test_bad_input_gets_one_line_that_names_it(run, arguments, words):
    with pytest.raises(SystemExit, match=f"error: .*{words}"):
        run(*arguments)


def test_a_short_text_is_refused(run, tmp_path):
    (tmp_path / "short.txt").write_text("hello")
    with pytest.raises(SystemExit, match=r"short\.txt has 5 bytes"):
        run(tmp_path / "short.txt")
