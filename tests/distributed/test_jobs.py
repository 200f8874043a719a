"""Real jobs. Starting a process is slow, so each job runs many of the checks in `on_ranks/`."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import oarlock as paddle
import oarlock.distributed as dist
from support.replicas import HANDED_ON, Run, flattened

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
LAUNCH = [sys.executable, "-m", "oarlock.distributed.launch"]
CHECKS = [
    *("-m", "pytest", "-q", "-x", "--tb=short", HERE / "on_ranks", "-opython_files=check_*.py"),
    *("-p", "no:cacheprovider"),
]
# Every check passes at either size, but most run at one, to save time.
FOR_BOTH = "joined_batch or world_size or listens or one_place or (no_bit and int4) or two_wrappers"
FOR_THREE = "(collectives and not captured and not static) or pattern or group or each_rank"
FOR_FOUR = "level_equals or (any_layout and half) or (skip and p_g_os and replicas)"
SECONDS = 900


@contextlib.contextmanager
def started(command, **variables):
    variables |= {
        "OMP_NUM_THREADS": 1,
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
        "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), *sys.path]),
    }
    with subprocess.Popen(
        [*map(str, command)],
        cwd=ROOT,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()  # A launcher then ends its ranks.


def output_of(process, status=0):
    output = process.communicate(timeout=SECONDS)[0]
    assert process.returncode == status, output
    return output


def assert_checks_pass(process, ranks):
    assert len(re.findall(r"\d+ passed", output_of(process))) == ranks


def test_two_ranks_under_our_launcher_and_then_three_under_torchrun(tmp_path):
    """One checkpoint goes from this process, through both jobs, and back."""
    folder, alone = tmp_path / "handed on", Run("alone", **HANDED_ON).train([0, 1])
    dist.save_state_dict(alone.state(), folder)
    checks = [*CHECKS, "-k", f"{FOR_BOTH} or not ({FOR_THREE})"]
    with started([*LAUNCH, "--nproc_per_node=2", *checks], JOB_FOLDER=tmp_path / "2") as job:
        assert_checks_pass(job, 2)

    # Given a file to meet in, torchrun itself listens on nothing.
    torchrun = [
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"),
        f"--rdzv-endpoint={tmp_path / 'meeting'}",
    ]
    checks = [*CHECKS, "-k", f"{FOR_BOTH} or {FOR_THREE}"]
    variables = {"JOB_FOLDER": tmp_path / "3", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1}
    with started([*torchrun, *checks], **variables) as job:
        assert_checks_pass(job, 3)

    start, handed_back = alone.weights(), Run("alone", **HANDED_ON).resume(folder)
    expected = alone.train([2, 3, 3, 4]).weights()
    assert (handed_back.weights() - expected).norm() < 0.02 * (expected - start).norm()


def test_four_ranks_as_shards_and_as_replicas_of_shards(tmp_path):
    checks = [*CHECKS, "-k", f"(check_levels and ({FOR_FOUR})) or coded_moments"]
    with started([*LAUNCH, "--nproc_per_node=4", *checks], JOB_FOLDER=tmp_path) as job:
        assert_checks_pass(job, 4)


@pytest.fixture
def two_machines():
    """Commands that enter two new network namespaces, which only a cable between them connects."""
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("network namespaces need unshare, nsenter and ip")
    with contextlib.ExitStack() as stack:

        def namespace(command):
            holder = stack.enter_context(started([*command, "sh", "-c", "echo; exec sleep 3600"]))
            if (reason := holder.stdout.readline()) != "\n":
                pytest.skip(f"cannot create a network namespace: {reason}")
            return ["nsenter", "--preserve-credentials", "-U", "-n", "-t", str(holder.pid)]

        first = namespace(["unshare", "--map-root-user", "--net"])
        second = namespace([*first, "unshare", "--net"])
        cable = f"ip link add cable0 type veth peer name cable1 netns {second[-1]}"
        if (made := subprocess.run([*first, *cable.split()], capture_output=True)).returncode:
            pytest.skip(f"cannot connect network namespaces: {made.stderr.decode()}")
        for at, machine in enumerate((first, second)):
            address = f"ip address add 10.77.0.{at + 1}/24 dev cable{at}"
            setup = f"{address} && ip link set cable{at} up && ip link set lo up"
            subprocess.run([*machine, "sh", "-c", setup], check=True)
        yield first, second


def test_two_machines(two_machines, tmp_path):
    checks = [*CHECKS, "-k", "listens or one_place or (joined_batch and float16 and sharded)"]
    with contextlib.ExitStack() as stack:
        jobs = []
        for at, machine in enumerate(two_machines):
            # The master's machine is not the first, which has only the environment to go by.
            options = [] if at else ["--nnodes=2", "--rank=1", "--master=10.77.0.1:6170"]
            variables = {"JOB_FOLDER": tmp_path, "OWN_ADDRESS": f"10.77.0.{at + 1}"}
            variables |= {"PADDLE_NNODES": 2, "PADDLE_MASTER": "10.77.0.1:6170"} if at else {}
            jobs.append(
                stack.enter_context(started([*machine, *LAUNCH, *options, *checks], **variables))
            )
        for job in jobs:
            assert_checks_pass(job, 1)


def test_when_a_rank_is_lost_the_others_fail_and_the_last_checkpoint_resumes(tmp_path):
    with started([sys.executable, HERE / "losing_a_rank.py", tmp_path]) as job:
        lines = output_of(job).splitlines()
    assert f"killed: [1, {-signal.SIGKILL}, 1]" in lines
    assert f"killed in backward: [1, {-signal.SIGKILL}, 1]" in lines
    assert "stalled: timed out" in lines
    resumed, unbroken = (paddle.load(tmp_path / x / "model.pdmodel") for x in ("killed", "whole"))
    assert torch.equal(flattened(resumed.values()), flattened(unbroken.values()))


def test_ranks_that_start_on_one_gpu_and_ranks_that_joined_through_pytorch(tmp_path):
    command = [sys.executable, HERE / "joining.py", tmp_path]
    with started(command, CUDA_VISIBLE_DEVICES="1,2,3") as job:
        lines = output_of(job).splitlines()
    assert {"rank 0: gpu:2 2 2 cuda:2", "rank 1: gpu:1 1 1 cuda:1"} <= set(lines)
    assert lines.count("without a host backend: [0, 1] ['0'] 0.5 [0, 1]") == 2


def test_the_launcher_ends_the_others_when_a_rank_is_killed(tmp_path):
    script = tmp_path / "a $(script).py"
    script.write_text(
        "import os, sys, time\n"
        "print(os.environ['PADDLE_TRAINER_ID'], os.environ['PADDLE_TRAINERS_NUM'], sys.argv[1:])\n"
        "os.kill(os.getpid(), 9) if os.environ['RANK'] == '1' else time.sleep(3600)\n"
    )
    options = ["--nproc_per_node=2", "--max_restart=1", "--log_dir", tmp_path / "logs"]
    under_the_alias = [sys.executable, "-m", "oarlock", "run", "-m", "paddle.distributed.launch"]
    with started([*under_the_alias, *options, script, "--rank", "a b; $c $$ ${local_rank}"]) as job:
        assert "rank 1 ended with status -9" in output_of(job, status=1)
    log = (tmp_path / "logs" / "workerlog.1").read_text()
    assert log == "1 2 ['--rank', 'a b; $c $$ ${local_rank}']\n" * 2


def test_the_ranks_lines_do_not_mix(tmp_path):
    script = tmp_path / "chatter.py"
    script.write_text(
        "import os, pathlib, sys, time\n"
        "rank, here = os.environ['RANK'], pathlib.Path(__file__).parent\n"
        "print(rank, end='')\n"
        "(here / f'began{rank}').touch()\n"
        "while len([*here.glob('began*')]) < 2:\n"
        "    time.sleep(0.01)\n"
        "print(rank * 200_000)\n"
        "for _ in range(500):\n"
        "    print(*rank * 9, sep='', file=sys.stderr)\n"
        "print(rank * 3, end='')\n"
    )
    (tmp_path / "workerlog.0").write_text("of an earlier job\n")
    options = ["--nproc_per_node=2", "--log_dir", tmp_path, "--log_overwrite=true"]
    with started([sys.executable, "-m", "oarlock.distributed.launch", *options, script]) as job:
        shown = [line for line in output_of(job).splitlines() if line[:1].isdigit()]
    printed = {rank: [rank * 3, *[rank * 9] * 500, rank * 200_001] for rank in "01"}
    assert sorted(shown) == printed["0"] + printed["1"]
    for rank, lines in printed.items():
        assert sorted((tmp_path / f"workerlog.{rank}").read_text().splitlines()) == lines
