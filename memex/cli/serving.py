"""`serve`, `init` and `check`."""

from enum import StrEnum
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from memex.cli.options import AsJson, DataDir, FixedWindow, Shadow, policy_flags
from memex.cli.output import print_json, say, warn
from memex.errors import ConfigError


class LogLevel(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


def serve(
    config: Annotated[
        Path | None, typer.Option("--config", "-c", metavar="FILE", help="The configuration; reloaded when it changes.")
    ] = None,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="The provider's base URL, such as https://api.openai.com/v1.")
    ] = None,
    window: FixedWindow = None,
    shadow: Shadow = None,
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs keys.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 takes any free one.")] = 8787,
    data_dir: DataDir = None,
    workers: Annotated[int, typer.Option(min=1, help="Processes, to use several cores. Above 1 needs PostgreSQL.")] = 1,
    standby: Annotated[
        bool, typer.Option("--standby", help="If another server has the archive, wait and take over when it ends.")
    ] = False,
    log_level: Annotated[
        LogLevel, typer.Option(case_sensitive=False, help="`info` logs each request.")
    ] = LogLevel.info,
) -> None:
    """Run the proxy. Then set OPENAI_BASE_URL=http://127.0.0.1:8787/v1. The dashboard is at /dashboard."""
    from memex.config.loader import config_path, load_config

    load = partial(load_config, config, upstream=upstream, data_dir=data_dir, policy=policy_flags(window, shadow))
    settings, path = load(), config_path(config)
    from memex.proxy import logs, server

    if standby:
        from memex.cli.shared_proxy import stand_by

        stand_by(settings.data_dir)
    logs.configure(log_level)
    source = server.Source(path, load) if path else None
    if workers == 1:
        server.serve(settings, host, port, source)
    else:
        server.serve_in_processes(settings, host, port, source, workers, partial(logs.configure, log_level))


def init(
    file: Annotated[Path, typer.Argument(help="Where to write it; - for standard output.")] = Path("memex.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a commented configuration file."""
    text = files("memex.config").joinpath("starter.yaml").read_text("utf-8")
    if str(file) == "-":
        print(text, end="")
        return
    try:
        with file.open("w" if force else "x", encoding="utf-8") as stream:
            file.chmod(0o600)  # It may come to hold keys.
            stream.write(text)
    except FileExistsError:
        raise ConfigError(f"{file} exists. Pass --force to replace it.") from None
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from None
    say(f"Wrote {file}. Edit it, then run: memex serve --config {file}")


def check(
    file: Annotated[Path, typer.Argument(help="The configuration file.")] = Path("memex.yaml"),
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Print this model's spec instead.")] = None,
    as_json: AsJson = False,
) -> None:
    """Validate a configuration and print it as resolved, with keys hidden."""
    import yaml

    from memex.config.loader import load_config
    from memex.config.model_specs import price_warning, resolve_spec
    from memex.engine.model_limits import ModelLimits

    config = load_config(file)
    values = config.model_dump(mode="json")
    values["models"] = {
        name: entry.model_dump(mode="json", exclude_unset=True) for name, entry in config.models.items()
    }
    for upstream in values["upstreams"].values():
        base, mark, _ = (upstream["base_url"] or "").partition("?")
        upstream["base_url"] = base + ("?**********" if mark else "")
    if model:
        values = resolve_spec(model, config.models).model_dump(mode="json")
    for name in [model] if model else config.models:
        spec = resolve_spec(name, config.models)
        if not set(name) & set("*?|") and (note := price_warning(name, config.models)):
            warn(note)
        capacity = ModelLimits().capacity(spec, None)
        window = max(tenant.policy.for_model(spec).window_tokens or 0 for tenant in config.tenants.values())
        if capacity and capacity < window:
            warn(f"{name} takes {capacity:,} tokens beside its output, which caps window_tokens of {window:,}.")
    if as_json:
        print_json(values)
    else:
        say(yaml.safe_dump(values, sort_keys=False, allow_unicode=True).rstrip())
