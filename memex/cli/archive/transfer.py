"""`export`, `import` and `backup`. They work with the server up or down."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from memex.cli.options import AsJson, ConfigFile, DataDir, TenantName, UserName
from memex.cli.output import counted, fail, print_json, progress, say, warn
from memex.errors import ArchiveError, BadInput, MemexError, TooLarge

if TYPE_CHECKING:
    import httpx

    from memex.cli.archive.uploads import Upload
    from memex.cli.connection import Connection

_Result = dict[str, Any]
_RESTORE = "To bring that back, add --restore-erased."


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
    else:  # Print no report, since it would end up inside the export.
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
        typer.Argument(
            metavar="FILE...", help="Exports, backups, logs, or folders or zips of them; `-` is standard input."
        ),
    ],
    session: Annotated[str | None, typer.Option(metavar="NAME", help="A name for the one conversation.")] = None,
    workspace: Annotated[str | None, typer.Option(metavar="NAME", help="Put the conversations in it.")] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Whose the conversations are.")] = None,
    restore_erased: Annotated[
        bool, typer.Option("--restore-erased", help="Also bring back what was deleted from this archive.")
    ] = False,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Add to the archive. What is there already is left as it is, so an import can be repeated."""
    from memex.cli.archive.uploads import uploads
    from memex.cli.connection import connect
    from memex.readers.files import size_of
    from memex.readers.sources import rereadable

    names, results = {key: name for key, name in (("name", session), ("workspace", workspace)) if name}, list[_Result]()
    with ExitStack() as stack:
        files = []
        for path in paths:
            with _file_errors(f"Cannot read {path}"):
                files.append(rereadable(stack, Path("/dev/stdin") if str(path) == "-" else path))
        _check_before_writing(files, names, tenant)
        archive = stack.enter_context(connect(config, data_dir, tenant, create=True))
        # A callback, so that the report comes after the progress bar is gone, and also after an interruption.
        stack.callback(_report_import, results, as_json)
        advance = stack.enter_context(progress("Importing", sum(map(size_of, files))))
        for path, file in zip(paths, files, strict=True):
            with _file_errors(f"Cannot read {path}"):
                results += (_upload(archive, path, one, restore_erased) for one in uploads(file, names, warn, advance))
    if refused := sum("error" in one for one in results):
        fail(f"{refused:,} of {len(results):,} conversations were not imported.")
    _fail_if_damaged([name for one in results for name in one.get("damaged", ())])


def _check_before_writing(files: list[Path], names: dict[str, str], tenant: str | None) -> None:
    """Catch mistakes in the command before anything is written. Only the start of each file is read."""
    from memex.cli.archive.uploads import is_archive
    from memex.readers.files import read_conversations

    conversations = 0
    for file in files:
        with _file_errors(f"Cannot read {file}"):
            if not is_archive(file):
                conversations += len(list(islice(read_conversations(file), 2 if "name" in names else 1)))
            elif names or tenant:
                raise BadInput("A whole archive keeps its own names. Leave out --session, --workspace and --tenant.")
    if "name" in names and conversations > 1:
        raise BadInput("--session names one conversation, and there are more.")


def _upload(archive: "Connection", path: Path, upload: "Upload", restore_erased: bool) -> _Result:
    """Send one upload. A conversation that is refused as invalid gives an error result, so the import goes on."""
    from memex.cli.connection import Refusal

    result: _Result = {"file": str(path), **({"conversation": upload.conversation} if upload.conversation else {})}
    try:
        with _request(archive, "POST", upload.route, upload.content, restore_erased=restore_erased) as response:
            response.read()
            return result | dict(response.json())
    except MemexError as error:
        if upload.conversation and isinstance(error, Refusal) and error.status in (BadInput.status, TooLarge.status):
            return result | {"error": str(error)}
        raise MemexError(f"{path}: {error}") from None


def _report_import(results: list[_Result], as_json: bool) -> None:
    if as_json and results:
        return print_json({"imported": results})
    for one in results:
        name = one.get("conversation") or one["file"]
        if "error" in one:
            warn(f"{name} was not imported: {one['error']}")
        elif one.get("skipped"):
            say(f"{name}: skipped, since it was deleted from this archive. {_RESTORE}")
        elif "session" in one:
            say(f"{name}: {counted(one['messages'], 'message')}, as session {one['session']}.")
        else:
            records = counted(one["records"], "record")
            say(f"{name}: {counted(one['sessions'], 'session')}; {one['added']:,} of {records} were new.")
        if one.get("skipped_records"):
            counts = f"{counted(one['skipped_sessions'], 'session')} and {counted(one['skipped_records'], 'record')}"
            say(f"{name}: skipped {counts}, since they were deleted from this archive. {_RESTORE}")
    return None


def _download(archive: "Connection", file: IO[bytes]) -> None:
    with _request(archive, "GET", "archive") as response:
        file.writelines(response.iter_bytes())


@contextmanager
def _request(
    archive: "Connection", method: str, route: str, content: bytes | IO[bytes] | None = None, **flags: bool
) -> Iterator["httpx.Response"]:
    """Like `Connection.send`, for bodies that are not JSON values or are too large to hold in memory."""
    import httpx

    from memex.cli.connection import Refusal

    params = {**archive.http.params, **{name: "true" for name, is_set in flags.items() if is_set}}
    try:
        with archive.http.stream(method, f"/memex/v1/{route}", content=content, params=params) as response:
            if not response.is_success:
                response.read()
                raise Refusal(response.json()["error"]["message"], response.status_code)
            yield response
    except httpx.HTTPError as error:
        raise ArchiveError(f"The transfer broke off: {error}") from None


@contextmanager
def _writing(path: Path | None) -> Iterator[IO[bytes]]:
    """Write to a private temporary file, which replaces `path` only once it is complete.

    If `path` is a device or a pipe, or None for standard output, the finished file is copied to it.
    """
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
        say(f"{verb} {counted(sessions, 'session')} ({counted(records, 'record')}) to {path}.")
    _fail_if_damaged(damaged)


def _fail_if_damaged(damaged: list[str]) -> None:
    if damaged:
        fail(f"{len(damaged):,} damaged records were copied without their text. `memex verify` lists them.")
