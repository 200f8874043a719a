"""Every rank of a job runs these checks in step. `test_jobs.py` starts the jobs."""

import os
from pathlib import Path

import pytest

import oarlock.distributed as dist


@pytest.fixture(scope="session", autouse=True)
def world():
    return dist.init_parallel_env()


@pytest.fixture
def rank(world):
    return world.rank


@pytest.fixture
def size(world):
    return world.nranks


@pytest.fixture
def job_folder():
    folder = Path(os.environ["JOB_FOLDER"])
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture
def folder(job_folder, request):
    """The same on every rank."""
    return job_folder / request.node.name
