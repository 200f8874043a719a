"""Every rank of a job runs these checks in step. `test_hybrid.py` starts the jobs."""

import os
from pathlib import Path

import pytest

from support.grids import arranged


@pytest.fixture
def group():
    """All of the job's ranks share the layers."""
    return arranged(mp=int(os.environ["WORLD_SIZE"])).get_model_parallel_group()


@pytest.fixture
def folder(request):
    """The same on every rank."""
    return Path(os.environ["JOB_FOLDER"]) / request.node.name
