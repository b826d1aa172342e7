"""`export`, `import` and `backup`. They work with the server up or down."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from memex.cli.options import AsJson, ConfigFile, DataDir, TenantName, UserName
from memex.cli.output import fail, print_json, say, warn
from memex.errors import ArchiveError, BadInput, MemexError

if TYPE_CHECKING:
    import httpx

    from memex.cli.connection import Connection


def export(
    session: Annotated[str | None, typer.Argument(help="A session's id or name.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="The whole archive, for `memex import`.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="A file, or `-` for a pipe.")
    ] = None,
    user: UserName = None,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Print a session's newest history as JSON, exactly as the client sent it, or write the whole archive to a file."""
    from memex.cli.connection import connect
    from memex.store.maintenance import portable

    if everything == (session is not None) or (everything and output is None):
        raise BadInput("Name a session, or pass --all and --output FILE for the whole archive.")
    if everything and user is not None:
        raise BadInput("--all takes a tenant whole. Export an end user's sessions one by one.")
    output = None if str(output) == "-" else output
    with connect(config, data_dir, tenant, user) as archive:
        if session is not None:
            body = archive.send("GET", "sessions", session, "export").content + b"\n"
            with _writing(output) as file:
                file.write(body)
            return
        with _writing(output) as file:
            _download(archive, file)
            contents = portable.check(file)
    if output and output.is_file():
        _report("Exported", output, len(contents.sessions), contents.records, contents.damaged, as_json)
    else:  # A report would end up inside the export.
        _fail_if_damaged(contents.damaged)


def backup(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Copy the archive as it stands at one moment into a data folder of its own. To restore, serve or import that."""
    from memex.cli.connection import connect
    from memex.dialects import decode
    from memex.store.log.duck import FILE_NAME
    from memex.store.log.journal import sync_folder
    from memex.store.maintenance import importing

    with _file_errors(f"Cannot write to {folder}"), ExitStack() as stack:
        if folder.exists() and any(folder.iterdir()):
            raise BadInput(f"{folder} is not empty. A backup overwrites nothing.")
        with connect(config, data_dir) as source:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Until it is whole, the folder must not look like an archive.
            work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="unfinished-", dir=folder)))
            file = stack.enter_context(tempfile.TemporaryFile(dir=work))
            _download(source, file)
        done = importing.load_anew(source.config, decode, work, file)
        (work / FILE_NAME).replace(folder / FILE_NAME)
        sync_folder(folder)
    _report("Backed up", folder, done.sessions, done.records, done.damaged, as_json)


def import_(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Exports, backups, logs, or folders of them; `-` is standard input."),
    ],
    session: Annotated[str | None, typer.Option(metavar="NAME", help="A name for the one conversation.")] = None,
    workspace: Annotated[str | None, typer.Option(metavar="NAME", help="Put the conversations in it.")] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Whose the conversations are.")] = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Add to the archive. What is there already is left as it is, so an import can be repeated."""
    from memex.cli.connection import connect

    with ExitStack() as stack:
        # Every file is read before anything is written.
        sources = [(path, one) for path in paths for one in _sources(stack, path, session, workspace)]
        if (session or workspace or tenant) and not all(isinstance(one, bytes) for _, one in sources):
            raise BadInput("A whole archive keeps its own names. Leave out --session, --workspace and --tenant.")
        if session and len(sources) > 1:
            raise BadInput(f"--session names one conversation, and there are {len(sources)}.")
        archive = stack.enter_context(connect(config, data_dir, tenant, create=True))
        results = [{"file": str(path), **_upload(archive, path, one)} for path, one in sources]
    if as_json:
        print_json({"imported": results})
    for one in () if as_json else results:
        if "session" in one:
            say(f"{one['file']}: {one['messages']:,} messages, as session {one['session']}.")
        else:
            say(
                f"{one['file']}: {one['sessions']:,} sessions; {one['added']:,} of {one['records']:,} records were new."
            )
    _fail_if_damaged([name for one in results for name in one.get("damaged", ())])


def _sources(stack: ExitStack, path: Path, name: str | None, workspace: str | None) -> list[bytes | IO[bytes]]:
    """A whole archive as an open file, or else a request body for each conversation."""
    from memex.store.log.duck import FILE_NAME, DuckDatabase
    from memex.store.maintenance import portable

    with _file_errors(f"Cannot read {path}"):
        path = _rereadable(stack, Path("/dev/stdin") if str(path) == "-" else path)
        if (path / FILE_NAME).is_file():
            packed = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            with closing(DuckDatabase(path)) as database:
                packed.writelines(portable.dump(database))
            return [packed]
        if path.is_dir():
            return [*_conversations(path, name, workspace)]
        with path.open("rb") as file:
            is_archive = file.read(len(portable.MAGIC)) == portable.MAGIC
        return [stack.enter_context(path.open("rb"))] if is_archive else [*_conversations(path, name, workspace)]


def _rereadable(stack: ExitStack, path: Path) -> Path:
    """A pipe can be read only once, so it is copied to a private file."""
    if path.is_file() or path.is_dir():
        return path
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="memex-"))) / path.name
    with path.open("rb") as source, copy.open("wb") as target:
        shutil.copyfileobj(source, target)
    return copy


def _conversations(path: Path, name: str | None, workspace: str | None) -> Iterator[bytes]:
    from memex.config.text import read_text
    from memex.dialects import wire
    from memex.readers.files import read_conversations

    names = {key: value for key, value in (("name", name), ("workspace", workspace)) if value}
    try:
        fields = wire.split_object(read_text(path).encode(errors="surrogatepass"))
        about = wire.loads(fields.get("session", b"null"))
    except BadInput:
        about = None
    if isinstance(about, dict) and "dialect" in about:
        # One of our own exports: any dialect, and its bytes are kept.
        yield wire.join_object({**fields, "session": wire.dumps(about | names)})
    else:
        for one in read_conversations(path, warn):
            session = {**names, "dialect": one.dialect}
            yield wire.dumps({**one.fields, "messages": one.messages, "times": one.times, "session": session})


def _upload(archive: "Connection", path: Path, source: bytes | IO[bytes]) -> dict[str, Any]:
    if not isinstance(source, bytes):
        source.seek(0)
    try:
        with _request(archive, "POST", "sessions" if isinstance(source, bytes) else "archive", source) as response:
            response.read()
            return dict(response.json())
    except MemexError as error:
        raise MemexError(f"{path}: {error}") from None


def _download(archive: "Connection", file: IO[bytes]) -> None:
    with _request(archive, "GET", "archive") as response:
        file.writelines(response.iter_bytes())


@contextmanager
def _request(
    archive: "Connection", method: str, route: str, content: bytes | IO[bytes] | None = None
) -> Iterator["httpx.Response"]:
    """`Connection.send` for bodies that are not JSON values, or too large to hold."""
    import httpx

    try:
        with archive.http.stream(method, f"/memex/v1/{route}", content=content) as response:
            if not response.is_success:
                response.read()
                raise MemexError(response.json()["error"]["message"])
            yield response
    except httpx.HTTPError as error:
        raise ArchiveError(f"The transfer broke off: {error}") from None


@contextmanager
def _writing(path: Path | None) -> Iterator[IO[bytes]]:
    """A private file that takes the path's place only once it is whole. Devices and pipes get it copied in."""
    with _file_errors(f"Cannot write {path or 'the output'}"):
        if path is None or (path.exists() and not path.is_file()):
            with tempfile.TemporaryFile() as spool, ExitStack() as stack:
                yield spool
                spool.seek(0)
                shutil.copyfileobj(spool, stack.enter_context(path.open("wb")) if path else sys.stdout.buffer)
            return
        path = path.resolve()
        handle, name = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
        try:
            with open(handle, "r+b") as file:
                yield file
                file.flush()
                os.fsync(handle)
            os.replace(name, path)
        finally:
            Path(name).unlink(missing_ok=True)


@contextmanager
def _file_errors(opening: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BadInput(f"{opening}: {error.strerror}.") from None


def _report(verb: str, path: Path, sessions: int, records: int, damaged: list[str], as_json: bool) -> None:
    if as_json:
        print_json({"path": str(path), "sessions": sessions, "records": records, "damaged": damaged})
    else:
        say(f"{verb} {sessions:,} sessions ({records:,} records) to {path}.")
    _fail_if_damaged(damaged)


def _fail_if_damaged(damaged: list[str]) -> None:
    if damaged:
        fail(f"{len(damaged):,} damaged records were copied without their text. `memex verify` lists them.")
