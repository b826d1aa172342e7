"""Every decision, as pure functions: no await, clock, disk or network.

A *history* is what the client sent, and a *view* is what the upstream gets. A *page* is the least that can leave:
one message, or a call with its results. A *receipt* stands in for a result that has left. An *eviction* cuts the view,
and starts an *epoch*, within which each view extends the last. A message's *digest* is the hash of its normal form.

- `pager`: extends the last view, or starts an epoch. Start here
- `keep`: what an eviction keeps, and what a step pages in
- `recall`, `learned`: what a user's message pages in. `situation` holds what they are told and what they answer
- `text`: terms, chunks, dates and cues
- `messages`, `pages`, `views`: the values
- `budget`, `tokens`: the room, and how it is counted
- `materializer`, `catalog`, `receipts`, `quoting`: the text of a view
- `kinship`, `rewrites`: which requests belong to one conversation
- `code`, `harm`: the names and lines in a message, and whether a step used some that its view had lost
"""
