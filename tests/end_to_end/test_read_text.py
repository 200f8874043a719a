from examples import read_text


def test_both_engines_read_a_longer_line_than_any_that_it_was_trained_on(tmp_path, capsys):
    read_text.main(["--steps", "150", "--text", "90210447", "--folder", str(tmp_path)])
    assert capsys.readouterr().out.splitlines()[-2:] == [
        "Read by the predictor, in float16: 90210447",
        "Read by ONNX Runtime: 90210447",
    ]
    half, full = ((tmp_path / f"{name}.pdiparams").stat().st_size for name in ("half", "reader"))
    assert half < 0.6 * full
