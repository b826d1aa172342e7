"""Recall's decisions: what to index, when to look, how to rank, what to quote. Pure; may import `config` only."""
