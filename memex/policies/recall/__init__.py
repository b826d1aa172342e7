"""Recall's decisions: what to index, when to look, how to rank and what to quote.

A *chunk* is an indexed piece of a page. A *candidate* is a page that may be relevant, and its *features* are the
numbers by which it is ranked. A *fact* is a triple of subject, predicate and object. A *statement* is a sentence of
the user's that is meant to last.

- `selector`: the steps from matches to a recall. Start here
- `traits`, `shortlist`: what is known of a page beforehand, and which are indexed first
- `gate`, `query`: whether to search, and for what
- `kinds`: what kind of thing was said
- `matches`, `features`, `ranking`: how likely each candidate is
- `packing`, `excerpts`, `block`: what is quoted
- `profile`: the statements that a new session starts with
- `tools`: the arguments and answers of the memory tools
"""
