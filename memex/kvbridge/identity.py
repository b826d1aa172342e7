"""What a vLLM configuration means for the store: whether it fits, and which blocks it may share."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from memex.kvbridge.settings import UnsupportedError

_WEIGHT_SUFFIXES = {".safetensors", ".bin", ".pt", ".pth", ".gguf"}
# Where the configuration came from, which does not change what the model computes.
_INCIDENTAL = {"_name_or_path", "_commit_hash", "transformers_version"}


def check(config: Any, cache: Any) -> None:
    """Raise with the reason unless whole blocks, keyed by vLLM's hashes, restore this model."""
    parallel = config.parallel_config
    managers = sorted({group.manager_cls.__name__ for group in cache.kv_cache_groups})
    if len(cache.kv_cache_groups) != 1 or managers != ["FullAttentionManager"]:
        raise UnsupportedError(
            "it needs one full-attention cache group, and this model has "
            f"{len(cache.kv_cache_groups)} ({', '.join(managers) or 'no cache'})"
        )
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


def in_use(layer: Any, num_blocks: int, block_tokens: int) -> Any:
    """The rows of a `[rows, heads, tokens, content]` layer that hold the engine's blocks.

    In some layouts a growable cache hands over all the rows that it reserved, with no memory behind the rest.
    """
    if layer.dim() != 4:
        raise UnsupportedError(f"a layer of shape {tuple(layer.shape)} is not [blocks, heads, tokens, content]")
    return layer[: num_blocks * max(1, block_tokens // layer.shape[2])]


def describe(config: Any, layout: object) -> dict[str, Any]:
    """Everything but the tokens that a block's bytes depend on, for the calling worker."""
    import vllm
    from vllm.distributed import get_tensor_model_parallel_rank
    from vllm.distributed.kv_transfer.kv_connector.utils import get_current_attn_backends

    model, draft = config.model_config, config.speculative_config
    return {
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


def weights(model: Any) -> list[object]:
    """Name the weights by their files: a path or a branch may hold other weights tomorrow."""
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


def _hardware(device_type: str) -> list[object]:
    """One backend may pack a block differently on another kind of processor."""
    import torch

    if device_type == "cuda":
        return [device_type, *torch.cuda.get_device_capability()]
    amx = getattr(torch.cpu, "_is_amx_tile_supported", bool)()
    return [device_type, torch.backends.cpu.get_cpu_capability(), amx]
