"""Recognising a deleted page in whatever a client sends later, without keeping its text.

A client knows nothing of a deletion, and goes on sending the page: in another spelling or API, with context wrapped
around it, at another place after an edit. So a deletion leaves a *fingerprint*: a short hash of each *clause* of the
page (a line, a sentence or a part of one, as words alone), and of the messages around it. A hash can confirm a guess,
and cannot be turned back into text.

- `text` reads the words, clauses and attachments of a message in any API's JSON, and cuts clauses out of it.
- `fingerprints` makes the record of one deleted page.
- `screen` finds the pages in a request, and says by which rules.
- `excerpts` cuts a page's words out of what Memex wrote about it in stored views.
"""
