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

The kind of a turn is a question about the past, a request for a summary, advice or work, or a telling. Of a long
message the questions count most. The best plain matches always get in, whoever said them, and a long page gives the
part that matched first. A block ends by repeating the user's message, since a small model otherwise answers the last
quote.

The gate estimates the chance that a turn needs something out of view. Under 15% it gives nothing, and from there 160
tokens, rising to the whole budget at 55%. A step of an agent run gets recall only in a workspace, when an epoch starts.
`gate` explains the exceptions.

A statement fades by half in 90 days while the user's messages do not touch its subject. Time without any message in the
workspace counts only once one comes.
"""
