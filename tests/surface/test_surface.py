"""A program that follows a release's manual keeps working: each name which that manual shows is still there.

The names are commands, flags, configuration keys, routes, headers, environment variables and what `memex` exports.
Names that the manual does not show may change freely. To record a release, run this file in its checkout and save what
it prints as `released.txt`. To remove a name on purpose, delete its line there, and put an upgrade step in the
changelog.
"""

import dataclasses
import inspect
import re
import tempfile
from pathlib import Path

import typer

import memex
from memex.cli.app import app
from memex.config.loader import build_config
from memex.config.schema import Config
from memex.proxy.app import create_app
from memex.proxy.services import Services


def commands(command, name):
    yield name
    yield from (
        f"{name} {flag}" for one in command.params for flag in (*one.opts, *one.secondary_opts) if flag[0] == "-"
    )
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def keys(schema, definitions, path):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}{key}"
        yield from keys(inner, definitions, f"{path}{key}.") if key not in ("policy", "shadow") else ()
    for inner in schema.get("anyOf", ()):
        yield from keys(inner, definitions, path)
    for inner in (schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()):
        yield from keys(inner, definitions, f"{path}*.") if isinstance(inner, dict) else ()


def routes():
    with tempfile.TemporaryDirectory() as folder:
        services = Services(build_config({"data_dir": folder}))
        paths = create_app(services).openapi()["paths"]
        services.engine.archive.close()
    for path, methods in paths.items():
        for method, route in methods.items():
            yield (name := f"{method.upper()} {re.sub('{[^}]*}', 'ID', path)}")
            yield from (f"{name} ?{one['name']}" for one in route.get("parameters", ()) if one["in"] == "query")


def names():
    for name in memex.__all__:
        kind = getattr(memex, name)
        fields = [one.name for one in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
        yield from (f"memex.{name}.{field}" for field in (*fields, *getattr(kind, "_fields", ())))
        yield f"memex.{name}"
    for kind in (memex.Archive, memex.Middleware):
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            parameters = inspect.signature(method).parameters.values() if name[0] != "_" or "init" in name else ()
            for at, one in enumerate(parameters):
                yield f"memex.{kind.__name__}.{name}({'' if one.kind is one.KEYWORD_ONLY else f'{at}: '}{one.name})"


def surface():
    source = "\n".join(
        path.read_text() for path in Path(memex.__file__).parent.rglob("*.py") if "evals" not in path.parts
    )
    schema = Config.model_json_schema()
    return {
        *commands(typer.main.get_command(app), "memex"),
        *keys(schema, schema["$defs"], ""),
        *routes(),
        *names(),
        *re.findall(r'(?<=")(?:x-[a-z]+-[a-z-]+[a-z]|MEMEX_[A-Z_]+)(?=")', source),
    }


def is_shown(name, page):
    """Whether one page of the manual shows this name, and what it belongs to: a flag's command, a parameter's route."""

    def has(word, before=r"(?<![\w-])"):
        return bool(re.search(rf"{before}{re.escape(word)}(?![\w-])", page))

    if re.match(r"memex( |$)", name):
        command, dash, flag = name.partition(" -")
        # The manual says once that the commands take these two.
        return has(command) and (not dash or flag in ("-config", "-data-dir") or has(f"-{flag}"))
    if route := re.fullmatch(r"[A-Z]+ (?:/memex/v1)?(/\S*)(?: \?(\w+))?", name):
        path = re.escape(route[1]).replace("ID", "[A-Z]+")
        return bool(re.search(rf"{path}(?![\w/])", page)) and (not route[2] or has(route[2], "[`?&]"))
    if name.startswith("memex."):
        is_about_python = "import memex" in page
        return is_about_python and all(map(has, set(re.findall(r"[A-Za-z_]+", name)) - {"self", "__init__"}))
    key = re.escape(name.rpartition(".")[2])
    return has(name) if re.match("x-|MEMEX_", name) else bool(re.search(rf"[`.]{key}[`:.]|\b{key}:", page))


def test_every_name_that_the_released_manual_showed_is_still_there():
    released = set(Path(__file__).with_name("released.txt").read_text().splitlines())
    assert len(released) > 300 and released - surface() == set()


if __name__ == "__main__":
    root = Path(__file__).parents[2]
    pages = [path for path in (root / "README.md", *root.glob("docs/*.md")) if path.stem != "contributing"]
    manual = [path.read_text().replace('", "args": ["', " ") for path in pages]  # An MCP client's settings show one.
    print("\n".join(sorted(name for name in surface() if any(is_shown(name, page) for page in manual))))
