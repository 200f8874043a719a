"""Two unusual ways into a job, for `test_jobs.py`. Its ranks are forked, which spares importing."""

import os
import sys
from pathlib import Path
from unittest import mock

import torch

import oarlock as paddle
import oarlock.distributed as dist


def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


def report_gpu():
    before = paddle.get_device()
    paddle.set_device("gpu:0")
    dist.init_parallel_env()
    assert paddle.get_device() == before
    names = before, os.environ["FLAGS_selected_gpus"], dist.ParallelEnv().dev_id  # noqa: SIM112
    say(f"rank {dist.get_rank()}:", *names, torch.cuda.set_device.call_args.args[0])


def join_through_pytorch(meeting):
    rank = int(os.environ.pop("RANK"))
    for each in ("WORLD_SIZE", "PADDLE_TRAINERS_NUM", "PADDLE_TRAINER_ID"):
        del os.environ[each]
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    # Like NCCL alone, it takes no host tensor.
    torch.distributed.init_process_group("cuda:gloo", meeting.as_uri(), rank=rank, world_size=2)
    assert (dist.get_rank(), dist.get_world_size()) == (rank, 2)
    dist.init_parallel_env()
    dist.all_gather_object(ranks := [], rank)
    dist.broadcast_object_list(first := [str(rank)], 0)
    model = paddle.DataParallel(layer := paddle.nn.Linear(1, 1))
    for _ in range(2):
        model.clear_gradients()
        model(paddle.to_tensor([[float(rank)]])).backward()
    dist.all_gather_object(in_group := [], rank, dist.new_group())
    dist.save_state_dict(model.state_dict(), meeting.with_name("checkpoints"))
    say("without a host backend:", ranks, first, layer.weight.grad.item(), in_group)


if __name__ == "__main__":
    dist.spawn(join_through_pytorch, [Path(sys.argv[1], "meeting")], 2, start_method="fork")
    gpus = {"is_available": lambda: True, "device_count": lambda: 3, "set_device": mock.Mock()}
    with mock.patch.multiple(torch.cuda, **gpus):
        paddle.set_device("gpu")
        dist.spawn(report_gpu, gpus="3,2", backend="gloo", start_method="fork")
