"""Conversations in memory, rebuilt from the event log.

Each message's id is a hash of it and all messages before it. Histories with a common start therefore share nodes and
form a *tree*, and a session is one *branch* of it. The hash ignores the system prompt, key order and cache markers.

- `tree` is one tree, `cache` holds the trees in memory, and `replicas` is a tree that other processes add to.
- `arrival` describes a request's history, and `matching` finds its place in its tree.
- `anchoring` finds that place after the client has cut the history, and `rewriting` after it has rewritten it.
- `plans` stores the views and replies attached to a tree. `copies` takes forgotten text out of them.

Matching a rewritten history to an unnamed session needs evidence. The two must share 200 characters. If the history is
to inherit replies that it lacks, they must share 600 characters and an earlier reply. A reply of under 40 characters is
too common to identify a session.
"""
