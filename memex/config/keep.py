"""Settings for what an eviction keeps."""

from pathlib import Path

from memex.config.fields import Count, Names, Section


class KeepPolicy(Section):
    """The `keep:` block of a policy. Each list holds glob patterns, which add to the ones that Memex knows."""

    instruction_tools: Names = ()
    """Tools whose result is a set of instructions, such as a skill."""
    instruction_files: Names = ()
    """Files that hold instructions, whichever tool reads them."""
    plan_tools: Names = ()
    """Tools whose call states the whole plan anew."""
    answer_tools: Names = ()
    """Tools whose result is what the user answered."""
    report_tools: Names = ()
    """Tools whose call or result sums up much work, such as a subagent."""
    touch_tokens: Count = 8000
    """The most archived text that is paged in behind one step. 0 turns that off."""
    model: str | None = None
    """A keep score that `memex train --keep-score` wrote: absolute, or within `models` in the data folder."""

    def model_path(self, data_dir: Path) -> Path | None:
        return data_dir / "models" / Path(self.model).expanduser() if self.model else None

    def portable(self, data_dir: Path) -> "KeepPolicy":
        """This policy with an absolute model path, so that it also works with another data folder."""
        path = self.model_path(data_dir)
        return self.model_copy(update={"model": str(path.absolute())}) if path else self
