"""All that Memex keeps, and the locks and SQL that go with it.

Everything is an *event* in one log. A *session* is one branch of a conversation's tree, and a *plan* is a stored view.
The *cold tier* holds old messages compressed.

- `archive`: admits histories, and reads sessions and pages. Start here. `previews` reads how sessions begin
- `log`: the event log, on DuckDB or PostgreSQL
- `tree`: conversations in memory, and their plans
- `traces`, `labels`, `pins`, `chains`, `digests`: the other records. A digest here is one line on a cold range
- `deletions`: what is remembered of deletions, so that they last. `pinning` makes a pin
- `maintenance`: forgetting sessions, deleting pages, verifying, export and import

A view is committed before it is forwarded, and a reply before its last byte is sent. So a commit that a crash cut short
can be dropped: no client was told that it was saved. A round of upkeep writes at most 100 digests for each tenant, and
forgetting deletes them.
"""
