"""Everything that Memex stores, and the locks and SQL that go with it.

Every record is an *event* in one log. A conversation's messages form a tree, and a *session* is one branch of it. A
*plan* is a stored view. The *cold tier* holds old messages compressed.

- `archive` matches incoming histories, and reads sessions and pages. Start here. `previews` reads how sessions begin.
- `log` is the event log, on DuckDB or PostgreSQL.
- `tree` holds conversations and their plans in memory.
- `traces`, `labels`, `pins`, `chains`, `purges` and `digests` are the other records. `pinning` makes a pin.
- `deletions` remembers what was deleted, so that it cannot come back.
- `maintenance` forgets sessions, deletes pages, verifies, exports and imports.

A *digest* is a one-line summary of a range of old messages; a round of
upkeep writes at most 100 for each tenant, and forgetting deletes them. In the `meta` of an event, the stored key
"digest" holds a message's `content_hash`.

A view is committed before it is forwarded, and a reply before its last byte is sent. So a commit that a crash cut short
can be dropped: no client was told that it was saved.
"""
