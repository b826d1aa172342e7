"""The event log, which holds all that Memex keeps.

- `events`: the one record type. `event_log` writes them in groups, `reading` reads them, and `overwriting`
  replaces those whose text has to go.
- `database`: the interface and the migrations. Back ends: `duck` (with `journal` and `open_lock`) and `postgres`.
- `blobs`, `frames`, `cold`: large bodies, and compressed ones.
"""
