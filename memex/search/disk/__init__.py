"""The persistent index. `base` is its interface, with two back ends: `embedded` and `pgvector`.

The embedded one keeps its rows in SQLite (`sqlite`, `tables`). New rows are scanned exactly (`unmerged`) until
`builder`, in a process of its own (`builder_process`), writes them into an immutable LanceDB *segment* (`segment`,
`open_segments`).

A *chunk* is a piece of a page, named by a *key*. A *shelf* is the key of one end user, workspace and agent, and a
search sees only the shelves given to it. An *owner* is a tenant's key. A session's *mark* says how far it is indexed.
In the embedded tables, *fresh* rows are in no segment yet, and *doomed* ones are forgotten but still in a segment.

                embedded                                        PostgreSQL
    vectors     HNSW; 1-bit codes (RaBitQ) in a large segment   pgvector's `halfvec` under HNSW
    words       BM25 in a segment                               arrays under GIN, ranked by rarity
    forgetting  segments are rewritten in the background        rows are deleted at once

A segment's damaged index is built again from the segment. A damaged segment has its tenant indexed again, and a damaged
table has everything indexed again. On a full disk, ingestion tries again at least once a minute.

Each chunk has 768 bytes of vector, and a segment holds up to a million chunks. On PostgreSQL the index is the
`search_*` tables, and each request in a workspace first asks what other replicas have added or forgotten.
"""
