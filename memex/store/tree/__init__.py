"""Conversations in memory, folded from the event log.

Each message is hashed with all before it, so conversations form a *tree*, and a session is one *branch* of it.

- `tree`, `cache`, `replicas`: a tree, the trees in memory, and a tree that other processes add to.
- `arrival`, `matching`: a request's history, and placing it in its tree.
- `anchoring`, `rewriting`: the same after the client has cut it, or rewritten it.
- `plans`: the views and replies that hang on it. `copies` takes forgotten text out of them.
"""
