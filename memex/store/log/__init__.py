"""The event log, which holds everything that Memex stores.

- `events` defines the one record type. `event_log` commits events in groups, `reading` reads them, and `overwriting`
  replaces those whose text has to be removed.
- `database` defines the back ends' interface and the migrations. The back ends are `duck` (with `journal` and
  `open_lock`) and `postgres`.
- `blobs` stores large bodies once. `frames` and `cold` compress old ones.

With DuckDB, new events go to a journal file, which is synced before a reply is sent and moved into the database in
batches. In the cold tier, one compressed frame holds about 192 KiB of one tenant's messages. A replica that has lost
PostgreSQL fails each query at once, and tries to reconnect twice a second.
"""
