from contextlib import ExitStack

import pytest

from benchmarks import pages, peak, peers, results, run
from benchmarks.race import ROOT, Contender, Turn, race
from benchmarks.results import Result


@pytest.mark.parametrize("dtype", peak.dtypes())
def test_the_peaks_loop_does_the_flops_that_it_claims(dtype):
    assert 2 * peak.CORES * sum(peak.Loop(dtype).run()) == peak.flops(dtype)


def test_a_race_gives_a_time_for_each_round():
    (times,) = race("mlp", [Contender("peak")], rounds=2).values()
    assert len(times) == 2 and min(times) > 0


def test_a_contender_that_fails_shows_its_error():
    with pytest.raises(RuntimeError, match=r"(?s)absent, float32 ended .* mlp.*No module named"):
        race("mlp", [Contender("peak"), Contender("absent")], rounds=1)


class PretendRunner:
    """bfloat16 beats float32, then compiling beats not, and each other setting only hurts."""

    def __init__(self, contender):
        self.contender, self.is_closed = contender, False

    def turn(self):
        assert not self.is_closed
        each = self.contender
        seconds = 8 * (each.dtype == "float32") + 4 * (each.framework != "compile")
        return Turn(1 + seconds + 2 * len(each.settings) + each.is_tuned, 0, 0)

    def close(self):
        self.is_closed = True


def test_screening_keeps_the_best_and_the_best_in_float32_at_their_best_settings(monkeypatch):
    runners = []

    def started(stack, entries):
        runners.extend(new := [PretendRunner(contender) for _, contender in entries])
        return new

    monkeypatch.setattr(peers, "started", started)
    monkeypatch.setattr(peak, "features", lambda: frozenset({"avx512bf16"}))
    screen = peers.fastest(ExitStack(), "resnet", list(peers.candidates("resnet")), places=1)
    expected = [Contender("compile", x, False, ("channels last",)) for x in ("bfloat16", "float32")]
    assert [each.contender for each in screen.leaders] == expected
    assert {each for each in runners if not each.is_closed} == set(screen.leaders)


def test_pytorch_is_not_tried_in_bfloat16_on_a_cpu_without_it(monkeypatch):
    monkeypatch.setattr(peak, "features", frozenset)
    assert {x.framework for x in peers.candidates("gpt") if x.dtype == "bfloat16"} == {"jax"}


def speed_record(workload, *gains):
    figures = {"ms": 10.0, "faults": 0.0}
    rivals = [
        {"name": f"peer of {gain}", "dtype": dtype, "gain": gain, **figures}
        for dtype, gain in zip(("float32", "bfloat16"), gains, strict=True)
    ]
    peaks = {"float32": {"share": 0.5, "gflops": 100}}
    return {"workload": workload, "dtype": "float32", "peers": rivals, "peaks": peaks, **figures}


def test_pages_are_rewritten_from_the_latest_of_each_section(monkeypatch, tmp_path):
    page = tmp_path / "docs" / "performance.md"
    page.parent.mkdir()
    page.write_text(original := (ROOT / "docs" / "performance.md").read_text())
    for module in (run, pages):
        monkeypatch.setattr(module, "ROOT", tmp_path)
    monkeypatch.setattr(results, "FOLDER", tmp_path / "results")
    results.save("gpt", Result("An old machine.", 1, [speed_record("gpt", 9.0, 9.0)]))
    results.save("gpt", Result("One machine.", 1, [speed_record("gpt", 1.5, 0.8)]))
    results.save("mlp", Result("Another machine.", 1, [speed_record("mlp", 1.2, 3.0)]))
    run.rewrite_pages()
    table, rest = page.read_text().split("<!-- end of captured -->")
    one, another = table.split("One machine.")[1].split("Another machine.")
    assert "| peer of 1.5 | 10 | 1.50 |\n" in one
    assert "| peer of 1.2 | 10 | 1.20 |\n" in another
    assert "An old machine." not in table and original.endswith(rest)
    assert (page.parent / run.CHART).read_bytes().startswith(b"\x89PNG")


def test_every_section_has_its_place_in_the_manual():
    for section in run.SECTIONS.values():
        assert f"<!-- end of {section.place} -->" in (ROOT / "docs" / section.page).read_text()


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("gtp", "a section must be one of mobilenet, "),
        ("gpt --peers tensorflow", "a peer must be one of none, torch"),
        ("memory --peers jax", "distilgpt2, got 'memory'"),
        ("--dtypes int8", "a dtype must be one of"),
        ("--rounds 0", "must be positive"),
        ("gpt --pages", "takes no other"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["run", *arguments.split()])
    with pytest.raises(SystemExit):
        run.main()
    assert cause in capsys.readouterr().err
