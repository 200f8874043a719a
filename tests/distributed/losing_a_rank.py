"""Jobs that lose a rank, for `test_jobs.py`. They are forked, which spares importing for each."""

import os
import re
import signal
import sys
import time
from pathlib import Path

import oarlock as paddle
import oarlock.distributed as dist
from oarlock.distributed import chunks
from support.replicas import Run

FOLDER = Path(sys.argv[1])


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def train(name, death=None):
    dist.init_parallel_env()
    run, folder = Run("sharded", layout={"level": "p_g_os", "segment_size": 0}), FOLDER / name
    if folder.exists():
        assert run.resume(folder).schedule.last_epoch == 2
    for step in range(run.schedule.last_epoch, 4):
        dies = step == 2 and dist.get_rank() == 1
        if dies and death == "killed in backward":
            run.net.head.weight.register_hook(die)
        run.train([step])
        if dies and death == "killed":
            # In the middle of writing its part of the third checkpoint.
            chunks._Saving.resolve_data = die
        dist.save_state_dict(run.state(), folder)
    dist.sharding.save_group_sharded_model(run.model, folder)


def stall():
    dist.init_parallel_env()
    dist.barrier()
    os.environ["PADDLE_PG_TIMEOUT"] = "3000"
    pair = dist.new_group()
    time.sleep(3600) if dist.get_rank() else dist.all_reduce(paddle.ones([1]), group=pair)


if __name__ == "__main__":
    Run("alone").train([0])  # Every rank then inherits the loaded kernels.
    # Nothing ends the others here: they must notice for themselves.
    for death in ("killed", "killed in backward"):
        job = dist.spawn(train, ("killed", death), 3, join=False, daemon=True, start_method="fork")
        for process in job.processes:
            process.join(300)
        print(f"{death}:", [each.exitcode for each in job.processes])
    for name in ("killed", "whole"):
        dist.spawn(train, (name,), 3, start_method="fork")
    try:
        dist.spawn(stall, nprocs=2, start_method="fork")
    except Exception as error:
        print(
            "stalled:",
            "timed out" if re.search("(?i)timed out|wait timeout", str(error)) else error,
        )
