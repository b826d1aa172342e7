"""Every decision, as pure functions: no await, clock, disk or network.

A *history* is what the client sent, and a *view* is what the upstream gets. A *page* is the least that can leave:
one message, or a call with its results. A *receipt* stands in for a result that has left. An *eviction* cuts the view,
and starts an *epoch*, within which each view extends the last. A message's `content_hash` ignores how it is spelled.

- `decide`: the one loop from a history to its view. Start here. `context` is all that it is told
- `pager`: extends the last view, or starts an epoch. `additions` adds recall and touches to it
- `timing`: when an eviction pays. `billing` prices a request, and `costing` puts a view in their terms
- `foresight`: evicts one request early, for a local server
- `transcript`: what a history shows to have happened
- `keep`: what an eviction keeps, and what a step pages in. `validity` is what a provider demands of that
- `tuning`: every number of those, with its unit and origin
- `recall`, `learned`: what a user's message pages in. `situation` holds what they are told and what they answer
- `text`: terms, chunks, dates and cues
- `messages`, `pages`, `views`: the values
- `budget`, `tokens`: the room, and how it is counted
- `materializer`, `catalog`, `receipts`, `quoting`: the text of a view
- `kinship`, `rewrites`: which requests belong to one conversation
- `code`, `harm`: the names and lines in a message, and whether a step used some that its view had lost
"""
