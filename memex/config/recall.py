"""Settings for recall and search."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from memex.config.fields import AnyCase, Count, Section

_BUDGET_TOKENS, _WINDOW_PARTS = (1800, 8000), 18


class RecallPolicy(Section):
    """The `recall:` block of a policy."""

    selector: Annotated[Literal["none", "rule", "hybrid", "learned"], AnyCase] = "hybrid"
    budget_tokens: Count | None = None
    """The most tokens that recall may add to one message. If it is not set, it follows the size of the window."""
    top_k: Count = Field(100, ge=1)
    """The most pages that one recall quotes."""
    page_tokens: Count = Field(800, ge=32)
    """The most tokens that are quoted of one page."""
    gate: bool = True
    """Whether recall is skipped for turns that seem to need none."""
    profile_tokens: Count = 400
    """The most that an end user's profile takes, in a workspace. With 0 there is none."""
    model: str | None = None
    """The model file of the selector `learned`.

    A relative path is within `models` in the data folder. The default is `TENANT.onnx` there.
    """
    reranker: str | None = None
    """A folder or a downloaded hub name with an ONNX cross-encoder."""
    rerank_top: Count = Field(16, ge=2, le=256)

    def budget_for(self, window_tokens: int = 0) -> int:
        """The recall budget for a window of this size."""
        least, most = _BUDGET_TOKENS
        return (
            min(max(window_tokens // _WINDOW_PARTS, least), most) if self.budget_tokens is None else self.budget_tokens
        )

    def model_path(self, data_dir: Path, tenant: str) -> Path:
        return data_dir / "models" / Path(self.model or f"{tenant}.onnx").expanduser()

    def portable(self, data_dir: Path, tenant: str) -> "RecallPolicy":
        """This policy with an absolute model path, so that it also works with another data folder."""
        return self.model_copy(update={"model": str(self.model_path(data_dir, tenant).absolute())})


class IndexSettings(Section):
    """The `index:` block, which configures the encoder and the search indexes."""

    encoder: str | None = "Xenova/all-MiniLM-L6-v2"
    """A model hub name or a folder; null searches by words alone."""
    encoder_file: str | None = None
    """The ONNX file within it; by default the quantized one, if there is one."""
    pooling: Annotated[Literal["mean", "cls"], AnyCase] = "mean"
    query_prefix: str = ""
    text_prefix: str = ""
    chunk_tokens: Count = Field(128, ge=32, le=512)
    overlap_tokens: Count = Field(24, le=128)
    triples: bool = False
    cpu_share: float = Field(0.8, gt=0, le=1)
    """The share of one core that background ingestion may take."""
    embed_after_tokens: Count = 16_000
    """A shorter session gets vectors only once it is paged, joins a workspace or is searched."""
    catch_up_s: float = Field(2.0, ge=0)
    """How long a request that brings a long new history may spend embedding it."""
    hot_mib: Count = Field(512, ge=1)
    """The cap on all indexes in memory."""
    hot_tokens: Count = Field(300_000, ge=1)
    """The newest part of a workspace or a tenant that is searched in memory; the rest is searched on disk."""
    segment_chunks: Count = Field(4096, ge=1)
    """How many new chunks of a tenant are scanned exactly before they move into a LanceDB segment."""
    segments_mib: Count = Field(1024, ge=1)
    """The cap on the segments that are open in memory. The tenant being searched may take more."""
