"""opencode's sessions as records, in the shape that `opencode export` prints: `info`, and a list of `messages`.

It has kept them in three ways, and an upgrade leaves the earlier ones behind: a folder with a file for each message and
part, then the tables `message` and `part` of an SQLite database, and from version 2 the table `session_message`.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from memex.dialects.replies import as_object
from memex.errors import BadInput
from memex.readers.conversation import Json, Skipped
from memex.readers.sources import Entry, children, readable


class Storage:
    """Yields each session once, from the first place where it is found. The database is read before the folder."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def sessions(self, place: Entry, skipped: Skipped) -> Iterator[Json]:
        """Yield the sessions of a database or a `storage` folder. Raises `BadInput`."""
        found = _in_folder(place, skipped) if place.is_dir() else _in_database(place, skipped)
        for session in found:
            if session["messages"] and (key := session["info"]["id"]) not in self._seen:
                self._seen.add(key)
                yield session


def _in_database(file: Entry, skipped: Skipped) -> Iterator[Json]:
    if not isinstance(file, Path):
        raise BadInput("a database cannot be read inside a zip. Unpack it first.")
    try:
        with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as database:
            database.execute("BEGIN")  # Read from one snapshot, since opencode may be running.
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            if not tables & {"part", "session_message"}:
                raise BadInput("this SQLite database is not opencode's.")
            for table in (name for name in ("session_v2", "session") if name in tables):
                listed = database.execute(f"SELECT id, title, parent_id FROM {table} ORDER BY time_created, id")
                for key, title, parent in listed.fetchall():
                    older = _with_parts(database, key, skipped) if table == "session" and "part" in tables else []
                    messages = older or (_typed(database, key, skipped) if "session_message" in tables else [])
                    yield {"info": {"id": key, "title": title, "parentID": parent}, "messages": messages}
    except sqlite3.Error as error:
        raise BadInput(f"the database cannot be read: {error}.") from None


def _with_parts(database: sqlite3.Connection, session: str, skipped: Skipped) -> list[Json]:
    def parts(message: str) -> list[Json]:
        rows = database.execute("SELECT data FROM part WHERE message_id = ? ORDER BY id", [message])
        return [_parsed(data, skipped) for (data,) in rows]

    rows = database.execute("SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id", [session])
    return [{"info": {**_parsed(data, skipped), "id": key}, "parts": parts(key)} for key, data in rows.fetchall()]


def _typed(database: sqlite3.Connection, session: str, skipped: Skipped) -> list[Json]:
    rows = database.execute("SELECT type, data FROM session_message WHERE session_id = ? ORDER BY seq", [session])
    return [{**_parsed(data, skipped), "type": kind} for kind, data in rows]


def _in_folder(storage: Entry, skipped: Skipped) -> Iterator[Json]:
    def records(folder: Entry) -> list[Json]:
        files = (file for file in children(folder) if file.name.endswith(".json") and file.name[0] != ".")
        return [{"id": file.name.removesuffix(".json"), **_parsed(file.read_bytes(), skipped)} for file in files]

    with readable():
        infos = {info["id"]: info for project in children(storage / "session") for info in records(project)}
        for folder in children(storage / "message"):
            said = sorted(records(folder), key=lambda info: str(as_object(info.get("time")).get("created")).zfill(20))
            messages = [{"info": info, "parts": records(storage / "part" / str(info["id"]))} for info in said]
            yield {"info": infos.get(folder.name, {"id": folder.name}), "messages": messages}


def _parsed(data: str | bytes, skipped: Skipped) -> Json:
    try:
        return as_object(json.loads(data))
    except (ValueError, TypeError, RecursionError):
        skipped["not valid JSON"] += 1
        return {}
