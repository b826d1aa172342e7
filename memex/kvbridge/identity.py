"""What a vLLM configuration means for the store: whether it fits, and which blocks it may share."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from memex.kvbridge.groups import Kind
from memex.kvbridge.settings import UnsupportedError

# By exact name: vLLM's subclasses of these keep other blocks than their parents do.
_KINDS = {
    "FullAttentionManager": Kind.FULL,
    "SlidingWindowManager": Kind.WINDOW,
    "ChunkedLocalAttentionManager": Kind.WINDOW,
    "MambaManager": Kind.RECURRENT,
}
_WEIGHT_SUFFIXES = {".safetensors", ".bin", ".pt", ".pth", ".gguf"}
# Where the configuration came from, which does not change what the model computes.
_INCIDENTAL = {"_name_or_path", "_commit_hash", "transformers_version"}


def check(config: Any, cache: Any) -> None:
    """Raise `UnsupportedError` unless this model can be restored from whole blocks keyed by vLLM's hashes."""
    parallel = config.parallel_config
    if not cache.kv_cache_groups:
        raise UnsupportedError("this model has no KV cache")
    for group in cache.kv_cache_groups:
        _check_group(group)
    for option in ("pipeline", "decode_context", "prefill_context"):
        if getattr(parallel, f"{option}_parallel_size", 1) > 1:
            raise UnsupportedError(f"{option.replace('_', ' ')} parallelism is on")
    if not config.cache_config.prefix_caching_hash_algo.startswith("sha256"):
        raise UnsupportedError(
            "--prefix-caching-hash-algo must be sha256 or sha256_cbor, whose keys survive a "
            "restart and cannot be forged"
        )
    if not config.model_config.is_prefix_caching_supported:
        raise UnsupportedError("vLLM says that this model's prefixes cannot be reused")
    if config.kv_transfer_config.kv_role != "kv_both":
        raise UnsupportedError('kv_role must be "kv_both"')
    if config.kv_transfer_config.kv_load_failure_policy != "recompute":
        raise UnsupportedError('kv_load_failure_policy must be "recompute", or a damaged file would fail a request')


def kind(group: Any) -> Kind:
    return _KINDS[group.manager_cls.__name__]


def is_hybrid(cache: Any) -> bool:
    """Whether the cache is anything but one group of full-attention layers."""
    return [kind(group) for group in cache.kv_cache_groups] != [Kind.FULL]


def layers_by_group(cache: Any, layers: Mapping[str, Any]) -> list[list[Any]]:
    """The tensors of each cache group. Groups lie over the same memory, and a block belongs to one at a time."""
    groups = []
    for group in cache.kv_cache_groups:
        specs = group.kv_cache_specs
        # A layer that shares another's cache appears twice.
        own = {layer.data_ptr(): (layer, specs[name]) for name, layer in layers.items() if name in specs}
        if not own:
            raise UnsupportedError(f"vLLM gave it no tensor for the layers {', '.join(specs)}")
        groups.append(
            [
                in_use(layer, cache.num_blocks, spec.get_num_kernel_states(spec.block_size))
                for layer, spec in own.values()
            ]
        )
    covered = {layer.data_ptr() for group in groups for layer in group}
    if stray := [name for name, layer in layers.items() if layer.data_ptr() not in covered]:
        raise UnsupportedError(f"the cache of {stray[0]} is in none of the model's cache groups")
    return groups


def in_use(layer: Any, num_blocks: int, block_states: int) -> Any:
    """The rows of a `[rows, heads, states, content]` layer that hold the engine's blocks.

    A state is one token's keys and values, or a recurrent layer's whole memory. In some layouts a growable cache hands
    over all the rows that it reserved, with no memory behind the rest.
    """
    if layer.dim() != 4:
        raise UnsupportedError(f"a layer of shape {tuple(layer.shape)} is not [blocks, heads, tokens, content]")
    return layer[: num_blocks * max(1, block_states // layer.shape[2])]


def describe(config: Any, cache: Any, layout: object) -> dict[str, Any]:
    """Everything but the tokens that a block's bytes depend on, for the calling worker."""
    import vllm
    from vllm.distributed import get_tensor_model_parallel_rank
    from vllm.distributed.kv_transfer.kv_connector.utils import get_current_attn_backends

    model, draft = config.model_config, config.speculative_config
    description = {
        "vllm": vllm.__version__,
        "weights": weights(model),
        "load_format": config.load_config.load_format,
        "draft": draft and [draft.method, draft.model, draft.num_speculative_tokens],
        "config": {k: v for k, v in model.hf_config.to_dict().items() if k not in _INCIDENTAL},
        "max_model_len": model.max_model_len,  # Some rotary embeddings scale with it.
        "sliding_window": model.get_sliding_window(),
        "quantization": model.quantization,
        "dtype": str(model.dtype),
        "cache_dtype": config.cache_config.cache_dtype,
        "hardware": _hardware(config.device_config.device_type),
        "backends": sorted(backend.__name__ for backend in get_current_attn_backends(config)),
        "layout": layout,
        "block_tokens": config.cache_config.block_size,
        "rank": get_tensor_model_parallel_rank(),
        "ranks": config.parallel_config.tensor_parallel_size,
    }
    if is_hybrid(cache):
        # A recurrent layer's tensor is plain bytes. Only its specification has the shapes and types inside.
        description["groups"] = [
            {name: repr(spec) for name, spec in group.kv_cache_specs.items()} for group in cache.kv_cache_groups
        ]
    return description


def weights(model: Any) -> list[object]:
    """Identify the weights by their files, since a path or a branch may hold other weights tomorrow."""
    from huggingface_hub import try_to_load_from_cache

    source = Path(model.model)
    if not source.exists():
        cached = None
        if model.model.count("/") <= 1:
            cached = try_to_load_from_cache(model.model, "config.json", revision=model.revision)
        if not isinstance(cached, str):
            commit = getattr(model.hf_config, "_commit_hash", None)
            return [model.model, getattr(model, "model_weights", None), model.revision, commit]
        source = Path(cached).parent
    if source.parent.name == "snapshots":  # The hub's cache: a repository and a commit.
        return [source.parent.parent.name, source.name]
    files = [source] if source.is_file() else sorted(source.iterdir())
    return [
        [str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns]
        for file in files
        if file.suffix in _WEIGHT_SUFFIXES
    ] or [str(source.resolve())]


def _check_group(group: Any) -> None:
    manager = group.manager_cls.__name__
    if manager not in _KINDS:
        raise UnsupportedError(
            f"this model has a cache group of the kind {manager}, and it can restore only full attention, "
            "sliding windows, chunked attention and recurrent state"
        )
    if not group.prefix_cacheable or not group.enable_kv_transfer or group.host_resident:
        raise UnsupportedError(f"vLLM does not let a connector restore this model's {manager} group")
    if kind(group) is Kind.RECURRENT and not group.manager_config.params.enable_prefix_caching:
        raise UnsupportedError("a model with recurrent layers needs --enable-prefix-caching")


def _hardware(device_type: str) -> list[object]:
    """One backend may pack a block differently on another kind of processor."""
    import torch

    if device_type == "cuda":
        return [device_type, *torch.cuda.get_device_capability()]
    amx = getattr(torch.cpu, "_is_amx_tile_supported", bool)()
    return [device_type, torch.backends.cpu.get_cpu_capability(), amx]
