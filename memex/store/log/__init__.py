"""The event log, which holds all that Memex keeps.

- `events`: the one record type. `event_log` writes them in groups, `reading` reads them, and `overwriting`
  replaces those whose text has to go.
- `database`: the interface and the migrations. Back ends: `duck` (with `journal` and `open_lock`) and `postgres`.
- `blobs`, `frames`, `cold`: large bodies, and compressed ones.

The journal is synced before a reply is sent, and moved into the database in batches. A cold frame holds about 192 KiB
of one tenant's messages. A replica that has lost PostgreSQL fails at once, and tries to reconnect twice a second.
"""
