"""`make test-gpu` accounts for every test, whatever becomes of the process that ran it."""

import pytest

from tools import test_gpu as runner

TESTS = """
import os, time, pytest

def test_passes(): pass
def test_fails(): assert 1 + 1 == 3
def test_crashes(): os._exit(3)
def test_skips(): pytest.skip("no GPU")
def test_hangs(): open(__file__ + ".hangs", "w"); time.sleep(60)
def test_comes_too_late(): pass
"""


def test_a_run_outlives_a_crash_and_reports_when_it_is_interrupted(tmp_path, monkeypatch):
    tests, output = tmp_path / "test_some.py", tmp_path / "results.md"
    tests.write_text(TESTS)

    def interrupting(outcomes, report=runner.report):
        if (mark := tmp_path / "test_some.py.hangs").exists():
            mark.unlink()
            raise KeyboardInterrupt
        return report(outcomes)

    monkeypatch.setattr(runner, "report", interrupting)
    monkeypatch.setattr(runner, "_SECONDS_BETWEEN_REPORTS", 0.05)
    with pytest.raises(KeyboardInterrupt):
        runner.main(["--device=cpu", "--processes=1", f"--tests={tests}", f"--output={output}"])
    text = output.read_text()
    assert "| All | 1 | 2 | 1 | 1 | 1 |" in text and "assert (1 + 1) == 3" in text
    assert "Its process ended" in text and "test_hangs` was cut short" in text
