"""The adapter from vLLM's V1 connector interface to this package. It holds no logic of its own.

vLLM makes one instance in its scheduler, which drives a `Planner`, and one in each worker, which
drives a `BlockStore`.
"""

from __future__ import annotations

import errno
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

try:
    from vllm.distributed.kv_transfer.kv_connector.v1.base import (
        KVConnectorBase_V1,
        KVConnectorHandshakeMetadata,
        KVConnectorMetadata,
        KVConnectorRole,
        KVConnectorTransferResults,
        KVConnectorWorkerMetadata,
        SupportsHMA,
    )
    from vllm.v1.metrics.cache_hit_source import CacheHitSource
except ImportError as error:
    raise ImportError(f"MemexKVConnector cannot start: it needs vLLM 0.35 or 0.36 ({error})") from error

from memex.kvbridge import identity
from memex.kvbridge.adapters import Adapters
from memex.kvbridge.device import TorchDevice
from memex.kvbridge.engine import Tables
from memex.kvbridge.folder import Folder, namespace_of
from memex.kvbridge.groups import Group, Layout, group_key
from memex.kvbridge.janitor import Janitor
from memex.kvbridge.jobs import Blocks, Identify, Job, Progress, Report, Save, StoreJob
from memex.kvbridge.metrics import PromMetrics, Stats
from memex.kvbridge.planner import Planner
from memex.kvbridge.settings import Settings, UnsupportedError
from memex.kvbridge.store import BlockStore, logger


@dataclass
class RankInfo(KVConnectorHandshakeMetadata):  # type: ignore[misc]
    namespace: str


@dataclass
class StepJobs(KVConnectorMetadata):  # type: ignore[misc]
    jobs: list[Job]


@dataclass
class StepReport(KVConnectorWorkerMetadata):  # type: ignore[misc]
    report: Report

    def aggregate(self, other: StepReport) -> StepReport:
        return StepReport(self.report + other.report)


class _Pool:
    def __init__(self, pool: Any, groups: int) -> None:
        self._pool, self._groups = pool, groups
        self.size: int = pool.num_gpu_blocks

    def retain(self, block_ids: Sequence[int]) -> None:
        self._pool.touch([self._pool.blocks[i] for i in block_ids])

    def release(self, block_ids: Sequence[int]) -> None:
        # Tail first, which is the order in which vLLM will reuse them.
        self._pool.free_blocks([self._pool.blocks[i] for i in reversed(block_ids)])

    def cached(self, block_hash: bytes, group: int) -> int | None:
        blocks = self._pool.get_cached_block(block_hash, [group])
        return blocks[0].block_id if blocks else None

    def evict(self, keys: Iterable[bytes]) -> None:
        for key, group in itertools.product(keys, range(self._groups)):
            while (block_id := self.cached(group_key(key, group), group)) is not None:
                self._pool.evict_blocks({block_id})


def _watch_adapters() -> Adapters:
    """Track the LoRA adapters that a worker loads. vLLM tells a connector nothing of them, so this wraps its loader."""
    from vllm.lora.utils import get_adapter_absolute_path
    from vllm.lora.worker_manager import WorkerLoRAManager

    adapters, load = Adapters(get_adapter_absolute_path), WorkerLoRAManager._load_adapter

    def watched(manager: Any, request: Any) -> Any:
        with adapters.loading(request.lora_int_id, request.lora_path):
            return load(manager, request)

    WorkerLoRAManager._load_adapter = watched
    return adapters


@contextmanager
def _refusal() -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(f"MemexKVConnector cannot start: {error}") from None


class MemexKVConnector(KVConnectorBase_V1, SupportsHMA):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        with _refusal():
            self._settings = Settings.parse(self._kv_transfer_config.kv_connector_extra_config)
            identity.check(vllm_config, kv_cache_config)
        self._store: BlockStore | None = None
        self._progress = Progress()
        self._gauges: dict[str, int] = {}
        self._labels: list[tuple[str, str]] = []  # Answers that the next report will carry.
        if role == KVConnectorRole.WORKER and vllm_config.lora_config:
            self._adapters = _watch_adapters()

    @property
    def requires_kv_delivery(self) -> bool:
        return False  # A lost save is only a later miss.

    @classmethod
    def only_restores_canonical_kv(cls, kv_transfer_config: Any) -> bool:
        return True

    # In the scheduler.

    def set_xfer_handshake_metadata(self, metadata: dict[int, RankInfo]) -> None:
        namespaces = [shard.namespace for shard in metadata.values()]
        pool, managers = self._kv_cache_manager.block_pool, self._kv_cache_manager.coordinator.single_type_managers
        groups = [
            Group(identity.kind(group), manager.block_size, manager.get_num_skipped_tokens)
            for group, manager in zip(self._kv_cache_config.kv_cache_groups, managers, strict=True)
        ]
        layout = Layout(groups, pool.hash_block_size)
        self._planner = Planner(self._settings, namespaces, layout, _Pool(pool, len(groups)))

    def on_new_request(self, request: Any) -> None:
        if not request.resumable:  # Streamed input rewrites tokens that are already hashed.
            self._planner.add(request)

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> tuple[int | None, bool]:
        tokens = self._planner.lookup(request.request_id, num_computed_tokens)
        return tokens, bool(tokens)

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        self._planner.admit(request.request_id, blocks.get_block_ids, num_external_tokens)

    def get_external_cache_hit_sources(self, request: Any, num_external_tokens: int) -> dict[Any, int]:
        in_ram = self._planner.ram_tokens(request.request_id)
        tokens = {CacheHitSource.HOST: in_ram, CacheHitSource.DISK: num_external_tokens - in_ram}
        return {source: count for source, count in tokens.items() if count}

    def build_connector_meta(self, scheduler_output: Any) -> StepJobs:
        scheduled = scheduler_output.num_scheduled_tokens
        offers = scheduler_output.kv_connector_block_state.boundary_state_offloads
        return StepJobs(self._planner.step(scheduled, offers, self._kv_cache_manager.get_block_ids))

    def update_connector_output(self, connector_output: Any) -> None:
        self._planner.loads_ended(connector_output.finished_recving or ())
        if step := connector_output.kv_connector_worker_meta:
            self._planner.absorb(step.report)

    def request_finished_all_groups(self, request: Any, block_ids: Tables) -> tuple[bool, dict[str, Any] | None]:
        return False, self._planner.finish(request.request_id, block_ids)

    def has_pending_push_work(self) -> bool:
        return bool(self._planner.pending_jobs)

    def has_pending_block_frees(self) -> bool:
        return self._planner.retains_blocks

    def reset_cache(self) -> bool:
        self._planner.reset()
        return True

    # In a worker.

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        self.shutdown()
        cache = self._kv_cache_config
        with _refusal():
            self._device = TorchDevice(identity.layers_by_group(cache, kv_caches), cache.num_blocks)
            description = identity.describe(self._vllm_config, cache, self._device.layout)
            self._first_rank = description["rank"] == 0
            self._namespace = namespace_of(description)
            description["model"] = self._vllm_config.model_config.served_model_name  # For people, not for keys.
            try:
                Folder(self._settings.path).describe(self._namespace, description)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # A full disk may clear.
                    raise UnsupportedError(f"its folder is not writable: {error}") from None
            self._store = BlockStore(self._settings, self._namespace, self._device)
        self._janitor = Janitor(self._store, self._settings, description)
        logger.info("Memex KV blocks are in %s", self._settings.path / self._namespace)

    def get_handshake_metadata(self) -> RankInfo:
        return RankInfo(self._namespace)

    def bind_connector_metadata(self, connector_metadata: Any) -> None:
        super().bind_connector_metadata(connector_metadata)
        # This comes before the forward pass, so the transfers overlap it.
        if self._store and connector_metadata.jobs:
            jobs, connector_metadata.jobs = connector_metadata.jobs, []
            self._store.submit(list(self._for_store(jobs)))

    def _for_store(self, jobs: Iterable[Job]) -> Iterator[StoreJob]:
        """Answer the questions about adapters, and empty the saves whose adapter has been replaced meanwhile."""
        for job in jobs:
            if isinstance(job, Identify):
                self._labels.append((job.request_id, self._adapters.label(job.adapter_id, job.path)))
            elif isinstance(job, Save) and job.adapter and not self._adapters.still_loaded(*job.adapter):
                yield Save(job.job_id, Blocks([], [], [], [], 0))
            else:
                yield job

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        """Loads have already begun."""

    def wait_for_layer_load(self, layer_name: str) -> None:
        """A request does not run before all of its layers are loaded."""

    def save_kv_layer(self, layer_name: str, *args: Any, **kwargs: Any) -> None:
        """Blocks are saved whole, after the step that filled them."""

    def wait_for_save(self) -> None:
        """The planner retains the blocks of a save, so no step has to wait for one."""

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        # vLLM calls this first after a step, and then the two methods below. One poll serves all three, so that a
        # bad block is never reported later than the end of its load.
        if self._store:
            self._progress = self._store.poll()
        progress = self._progress
        progress.report.labels, self._labels = self._labels, []
        # With full attention alone, vLLM keeps what comes before a bad block. Otherwise the request starts again.
        if not identity.is_hybrid(self._kv_cache_config):
            return KVConnectorTransferResults(finished_recving=progress.loaded)
        progress.bad_block_ids.clear()
        return KVConnectorTransferResults(finished_recving=progress.loaded, failed_recving=progress.failed_loads)

    def get_block_ids_with_load_errors(self) -> set[int]:
        return self._progress.bad_block_ids

    def build_connector_worker_meta(self) -> StepReport | None:
        report, self._progress.report = self._progress.report, Report()
        return StepReport(report) if report else None

    def shutdown(self) -> None:
        if store := self._store:
            self._store = None
            self._janitor.close()
            store.close()
            self._device.close()

    # In both.

    def get_kv_connector_stats(self) -> Stats | None:
        gauges: dict[str, int] = {}
        if self.role == KVConnectorRole.SCHEDULER:
            counts = self._planner.counts
            gauges["pending_jobs"] = self._planner.pending_jobs
        else:
            counts = self._progress.counts
            if self._store and self._first_rank:
                gauges["disk_bytes"] = self._store.folder.used_bytes
                gauges["ram_bytes"] = len(self._store.ram) * self._device.block_bytes
        data: dict[str, Any] = {**counts, **dict(gauges.items() - self._gauges.items())}
        counts.clear()
        self._gauges = gauges
        if self._progress.load_seconds:
            data["load_seconds"], self._progress.load_seconds = self._progress.load_seconds, []
        return Stats(data) if data else None

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, Any] | None = None) -> Stats:
        return Stats(data or {})

    @classmethod
    def build_prom_metrics(
        cls,
        vllm_config: Any,
        metric_types: Any,
        labelnames: list[str],
        per_engine_labelvalues: dict[int, list[object]],
    ) -> PromMetrics:
        return PromMetrics(vllm_config, metric_types, labelnames, per_engine_labelvalues)
