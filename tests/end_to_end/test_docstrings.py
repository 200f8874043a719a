"""The examples in docstrings give what they show."""

import ast
import doctest
from pathlib import Path

import numpy as np
import pytest

import oarlock as paddle

PACKAGE = Path(paddle.__file__).parent


def docstrings_with_examples():
    for path in sorted(PACKAGE.rglob("*.py")):
        if ">>> " in (source := path.read_text()):
            for node in ast.walk(ast.parse(source)):
                is_named = isinstance(node, ast.FunctionDef | ast.ClassDef)
                if is_named and ">>> " in (text := ast.get_docstring(node) or ""):
                    yield pytest.param(text, id=f"{path.stem}.{node.name}")


@pytest.mark.parametrize("text", list(docstrings_with_examples()))
def test_a_docstrings_examples(text):
    test = doctest.DocTestParser().get_doctest(text, {"paddle": paddle, "np": np}, "", None, None)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed
