"""Every decision, as pure functions: no await, clock, disk or network.

A *history* is what the client sent, and a *view* is what the upstream gets. A *page* is the least that can leave:
one message, or a call with its results. A *receipt* stands in for a result that has left. An *eviction* cuts the view,
and starts an *epoch*, within which each view extends the last. A message's `content_hash` ignores how it is spelled.

- `decide`: the one loop from a history to its view. Start here. `context` holds its inputs
- `pager`: extends the last view, or starts an epoch. `additions` adds recall and touches to it
- `timing`: when an eviction pays. `billing` prices a request, and `costing` measures a view for both
- `foresight`: evicts one request early, for a local server
- `transcript`: what a history shows to have happened
- `keep`: what an eviction keeps, and what a step pages in. `validity` says what a provider needs kept
- `tuning`: every number that those decisions use, with its unit and origin
- `recall`, `learned`: what a user's message pages in. `situation` holds their input and their output
- `text`: terms, chunks, dates and cues
- `messages`, `pages`, `views`: the frozen values that the rest pass around
- `budget`, `tokens`: how large a view may be, and how its size is counted
- `materializer`, `catalog`, `receipts`, `quoting`: the text of a view
- `kinship`, `rewrites`: which requests belong to one conversation
- `people`: how an end user's name is stored
- `deletion`: finds a deleted page in what a client sends later
- `code`, `harm`: the names and lines in a message, and whether a step used some that its view had lost
"""
