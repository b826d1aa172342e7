"""Conversations in memory, folded from the event log.

Each message is hashed with all before it, so conversations form a *tree*, and a session is one *branch* of it.

- `tree`, `cache`, `replicas`: a tree, the trees in memory, and a tree that other processes add to.
- `arrival`, `matching`: a request's history, and placing it in its tree.
- `anchoring`, `rewriting`: the same after the client has cut it, or rewritten it.
- `plans`: the views and replies that hang on it. `copies` takes forgotten text out of them.

The hash ignores the system prompt, key order and cache markers. Without a session's name, a rewritten history must
share 200 characters with it, or 600 and an earlier reply if it is to inherit replies that it lacks. A reply under 40
characters anchors nothing.
"""
