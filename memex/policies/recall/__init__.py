"""Recall's decisions: what to index, when to look, how to rank and what to quote.

A *chunk* is an indexed piece of a page. A *candidate* is a page that may be relevant, and its *features* are the
numbers by which it is ranked. A *fact* is a triple of subject, predicate and object. A *statement* is a sentence of
the user's that is meant to last.

- `selector`: the steps from matches to a recall. Start here
- `traits`, `shortlist`: what is known of a page before any question, and which pages are indexed first
- `gate`, `query`: whether to search, and for what
- `subjects`: which pages of tool output are worth searching for a message
- `kinds`: whether a message asks about the past, wants a summary, advice or work, or only tells something
- `matches`, `features`, `ranking`, `lines`: how likely each page is, and each line of tool output
- `weights`: the linear models that those steps ship with
- `packing`, `excerpts`, `block`, `labels`, `outline`: what is quoted
- `profile`, `own_words`, `superseding`: the statements that a new session starts with
- `tools`: the arguments and answers of the memory tools

A block ends by repeating the user's message, since a small model otherwise answers the last quote.
"""
