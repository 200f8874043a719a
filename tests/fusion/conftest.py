import pytest


@pytest.fixture(autouse=True)
def own_products(monkeypatch):
    """The recipes are tested even on a CPU that would leave some half products to PyTorch."""
    monkeypatch.setattr("oarlock.compiler.recipes.products.library_is_faster", lambda dtype: False)
