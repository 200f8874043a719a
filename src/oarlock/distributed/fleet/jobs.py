"""The data-parallel part of `fleet`."""

from __future__ import annotations

from typing import Any

from oarlock.amp import AmpScaler
from oarlock.core import processes
from oarlock.distributed import collectives, groups
from oarlock.distributed.checks import refuse_static_training
from oarlock.distributed.fleet.strategy import DistributedStrategy, checked_degrees
from oarlock.distributed.fleet.topology import HybridCommunicateGroup
from oarlock.distributed.parallel import DataParallel
from oarlock.nn import Layer, SyncBatchNorm


class Fleet:
    """The functions of `distributed.fleet` are the methods of one of these."""

    def __init__(self) -> None:
        self._user_defined_strategy = DistributedStrategy()
        # Paddle code asks `hasattr(fleet.fleet, "_hcg")` to learn whether `init` was called.
        self._hcg: HybridCommunicateGroup

    def init(
        self,
        role_maker: Any = None,
        is_collective: bool = False,
        strategy: DistributedStrategy | None = None,
        log_level: int | str = "INFO",
    ) -> Fleet:
        """Joins the other processes, as `init_parallel_env` does."""
        if role_maker is not None or (not is_collective and processes.world_size() > 1):
            raise NotImplementedError(
                "there are no parameter servers: pass is_collective=True, and no role_maker"
            )
        self._adopt(strategy)
        world = groups.init_parallel_env()
        # Every rank makes every group, so that later groups get the same ids everywhere.
        alone = [groups.new_group([each]) for each in world.ranks][world.rank]
        self._hcg = HybridCommunicateGroup(world, alone)
        return self

    def _adopt(self, strategy: DistributedStrategy | None) -> None:
        if strategy is None:
            return
        if not isinstance(strategy, DistributedStrategy):
            raise TypeError(f"strategy must be a DistributedStrategy, got {strategy!r}")
        # As in Paddle, a degree of 1 grows to take in the ranks that no other axis uses.
        degree, size = checked_degrees(strategy.hybrid_configs)["dp_degree"], processes.world_size()
        if degree not in (-1, 1, size):
            raise ValueError(f"dp_degree is {degree}, but the job has {size} processes")
        self._user_defined_strategy = strategy

    def get_hybrid_communicate_group(self) -> HybridCommunicateGroup:
        """The arrangement of the ranks that `init` made. A process that runs alone needs none."""
        if not hasattr(self, "_hcg"):
            if processes.world_size() == 1:
                return HybridCommunicateGroup(*[processes.checked_group(None)] * 2)
            raise RuntimeError("call fleet.init(is_collective=True) first")
        return self._hcg

    def distributed_model(self, model: Layer) -> Layer:
        """`model` in a `DataParallel`, or as it is in a process that runs alone."""
        world = self.get_hybrid_communicate_group().get_data_parallel_group()
        if not isinstance(model, Layer):
            raise TypeError(f"model must be a Layer, got {type(model).__name__}")
        if world.nranks == 1 or isinstance(model, DataParallel):
            return model
        strategy = self._user_defined_strategy
        if strategy.sync_batch_norm:
            model = SyncBatchNorm.convert_sync_batchnorm(model)
        return DataParallel(
            model,
            comm_buffer_size=strategy.fuse_grad_size_in_MB,
            last_comm_buffer_size=strategy.last_comm_group_size_MB,
            find_unused_parameters=strategy.find_unused_parameters,
        )

    def distributed_optimizer(
        self, optimizer: Any, strategy: DistributedStrategy | None = None
    ) -> Any:
        """`optimizer` itself, as the gradients that it meets are already the same on every rank."""
        if self.get_hybrid_communicate_group().nranks > 1:
            refuse_static_training()
        if not hasattr(optimizer, "minimize"):
            raise TypeError(f"optimizer must be an Optimizer, got {type(optimizer).__name__}")
        self._adopt(strategy)
        return optimizer

    def distributed_scaler(self, scaler: AmpScaler) -> AmpScaler:
        """`scaler` itself, as every scaler shares its verdicts among a model's replicas."""
        if not isinstance(scaler, AmpScaler):
            raise TypeError(f"scaler must be a GradScaler, got {type(scaler).__name__}")
        return scaler

    def worker_index(self) -> int:
        """This process's rank in the job."""
        return processes.rank()

    def worker_num(self) -> int:
        """The number of processes in the job."""
        return processes.world_size()

    def is_first_worker(self) -> bool:
        """Whether this is rank 0."""
        return processes.rank() == 0

    def local_rank(self) -> int:
        """This process's rank among those on its machine."""
        return processes.rank_on_machine()

    def barrier_worker(self) -> None:
        """Returns once every process of the job has called it."""
        collectives.barrier()
