"""`paddle.distributed`: training in several processes, on `torch.distributed`."""

from oarlock.checkpoint.sharded_weights import ShardedWeight, build_sharded_state_dict, shard_weight
from oarlock.distributed import fleet, sharding, stream
from oarlock.distributed.checkpoint import load_state_dict, save_state_dict
from oarlock.distributed.collectives import (
    P2POp,
    ReduceOp,
    all_gather,
    all_reduce,
    alltoall,
    alltoall_single,
    barrier,
    batch_isend_irecv,
    broadcast,
    gather,
    irecv,
    isend,
    recv,
    reduce,
    reduce_scatter,
    scatter,
    send,
    wait,
)
from oarlock.distributed.environment import ParallelEnv
from oarlock.distributed.fleet.base.topology import ParallelMode
from oarlock.distributed.fleet.mp_layers import split
from oarlock.distributed.groups import (
    destroy_process_group,
    get_backend,
    get_group,
    get_rank,
    get_world_size,
    in_auto_parallel_align_mode,
    init_parallel_env,
    is_available,
    is_initialized,
    new_group,
)
from oarlock.distributed.launch.main import launch
from oarlock.distributed.objects import (
    all_gather_object,
    broadcast_object_list,
    recv_object_list,
    scatter_object_list,
    send_object_list,
)
from oarlock.distributed.parallel import DataParallel
from oarlock.distributed.spawning import spawn

__all__ = [
    "DataParallel",
    "P2POp",
    "ParallelEnv",
    "ParallelMode",
    "ReduceOp",
    "ShardedWeight",
    "all_gather",
    "all_gather_object",
    "all_reduce",
    "alltoall",
    "alltoall_single",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "broadcast_object_list",
    "build_sharded_state_dict",
    "destroy_process_group",
    "fleet",
    "gather",
    "get_backend",
    "get_group",
    "get_rank",
    "get_world_size",
    "in_auto_parallel_align_mode",
    "init_parallel_env",
    "irecv",
    "is_available",
    "is_initialized",
    "isend",
    "launch",
    "load_state_dict",
    "new_group",
    "recv",
    "recv_object_list",
    "reduce",
    "reduce_scatter",
    "save_state_dict",
    "scatter",
    "scatter_object_list",
    "send",
    "send_object_list",
    "shard_weight",
    "sharding",
    "spawn",
    "split",
    "stream",
    "wait",
]
