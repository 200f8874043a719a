"""`paddle.distributed.fleet`: data, sharded and tensor parallelism, and `recompute`."""

from oarlock.distributed.fleet import meta_parallel, recompute, utils
from oarlock.distributed.fleet.base.topology import CommunicateTopology, HybridCommunicateGroup
from oarlock.distributed.fleet.jobs import Fleet
from oarlock.distributed.fleet.strategy import DistributedStrategy

fleet = Fleet()
init = fleet.init
get_hybrid_communicate_group = fleet.get_hybrid_communicate_group
get_hybrid_parallel_topology = fleet.get_hybrid_parallel_topology
distributed_model = fleet.distributed_model
distributed_optimizer = fleet.distributed_optimizer
distributed_scaler = fleet.distributed_scaler
rank = worker_index = fleet.worker_index
nranks = world_size = worker_num = fleet.worker_num
rank_in_node = local_rank = fleet.local_rank
is_first_worker = fleet.is_first_worker
barrier_worker = fleet.barrier_worker

__all__ = [
    "CommunicateTopology",
    "DistributedStrategy",
    "Fleet",
    "HybridCommunicateGroup",
    "meta_parallel",
    "recompute",
    "utils",
]
