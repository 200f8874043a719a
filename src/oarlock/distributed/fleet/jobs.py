"""`fleet`'s functions, which set a job up by its strategy."""

from __future__ import annotations

from typing import Any

from oarlock.amp import AmpScaler
from oarlock.core import processes
from oarlock.core.dispatch import running_in
from oarlock.core.mode import EAGER
from oarlock.distributed import collectives, groups
from oarlock.distributed.checks import refuse_static_training
from oarlock.distributed.fleet.base import topology
from oarlock.distributed.fleet.base.topology import CommunicateTopology, HybridCommunicateGroup
from oarlock.distributed.fleet.meta_parallel import ShardingParallel, TensorParallel
from oarlock.distributed.fleet.optimizers import HybridParallelOptimizer
from oarlock.distributed.fleet.strategy import DistributedStrategy, agreed_settings, topology_of
from oarlock.distributed.fleet.trackers import model_parallel_random_seed
from oarlock.distributed.objects import check_same, together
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
        """Joins the other processes, and arranges them by the strategy's `hybrid_configs`.

        With an `mp_degree` above 1 it also seeds the generators, as `model_parallel_random_seed`.
        """
        if role_maker is not None or (not is_collective and processes.world_size() > 1):
            raise NotImplementedError(
                "there are no parameter servers: pass is_collective=True, and no role_maker"
            )
        strategy = self._checked(strategy)
        _require_agreement(strategy, groups.init_parallel_env())
        self._user_defined_strategy = strategy
        wanted = topology_of(strategy, processes.world_size())
        if (
            found := topology.current()
        ) is not None and found.topology().lengths() == wanted.lengths():
            self._hcg = found
            return self
        self._hcg = HybridCommunicateGroup(wanted)
        if wanted.get_dim("model") > 1:
            seed = strategy.tensor_parallel_configs["tensor_init_seed"]
            model_parallel_random_seed(None if seed == -1 else seed)
        return self

    def _checked(self, strategy: DistributedStrategy | None) -> DistributedStrategy:
        if not isinstance(strategy, DistributedStrategy | None):
            raise TypeError(f"strategy must be a DistributedStrategy, got {strategy!r}")
        return strategy or self._user_defined_strategy

    def get_hybrid_communicate_group(self) -> HybridCommunicateGroup:
        """The arrangement of the ranks that `init` made. A process that runs alone needs none."""
        if hasattr(self, "_hcg"):
            return self._hcg
        if processes.world_size() > 1:
            raise RuntimeError("call fleet.init(is_collective=True) first")
        return HybridCommunicateGroup(CommunicateTopology())

    def get_hybrid_parallel_topology(self) -> CommunicateTopology:
        """The grid of the ranks that `init` made."""
        return self.get_hybrid_communicate_group().topology()

    def distributed_model(self, model: Layer) -> Layer:
        """`model` in the kind of `DataParallel` that the arrangement needs, if it needs any."""
        arrangement, strategy = self.get_hybrid_communicate_group(), self._user_defined_strategy
        if not isinstance(model, Layer):
            raise TypeError(f"model must be a Layer, got {type(model).__name__}")
        shares_layers = arrangement.get_model_parallel_world_size() > 1
        if arrangement.nranks == 1 or isinstance(
            model, TensorParallel if shares_layers else DataParallel
        ):
            return model
        if strategy.sync_batch_norm:
            model = SyncBatchNorm.convert_sync_batchnorm(model)
        return (TensorParallel if shares_layers else ShardingParallel)(model, arrangement, strategy)

    def distributed_optimizer(
        self, optimizer: Any, strategy: DistributedStrategy | None = None
    ) -> Any:
        """`optimizer` itself under plain data parallelism, or else a `HybridParallelOptimizer`."""
        arrangement = self.get_hybrid_communicate_group()
        if arrangement.replicas.nranks > 1:
            refuse_static_training()
        if not hasattr(optimizer, "minimize"):
            raise TypeError(f"optimizer must be an Optimizer, got {type(optimizer).__name__}")
        if strategy is not None:
            asked = topology_of(self._checked(strategy), arrangement.nranks)
            if asked.lengths() not in (
                arrangement.topology().lengths(),
                [("data", arrangement.nranks)],
            ):
                raise ValueError("this strategy arranges the ranks anew: give it to fleet.init")
            self._user_defined_strategy = strategy
        if arrangement.get_data_parallel_world_size() == arrangement.nranks:
            return optimizer
        return HybridParallelOptimizer(optimizer, arrangement, self._user_defined_strategy)

    def distributed_scaler(self, scaler: AmpScaler) -> AmpScaler:
        """`scaler` itself, as every scaler shares its verdicts among the ranks."""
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


def _require_agreement(strategy: DistributedStrategy, world: processes.Group) -> None:
    """Ranks that made different groups would wait for each other until they timed out."""
    with running_in(EAGER):  # A static graph's job is set up at once, like any other.
        with together(world):
            own = agreed_settings(strategy, world.nranks)
        check_same("strategies", [f"{name} {value!r}" for name, value in own.items()], world)
