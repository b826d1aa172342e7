"""What happened to each request, and what it cost. None of it runs on the request path.

A *trace* is the record of one request, and its *ledger* holds its input cost beside that of going direct. A *lane* is
one policy's series of views: the served one, or the shadow one. A *label* is somebody's verdict on a page or a view.

- `recorder`: plans shadow views and writes traces, behind a `queue`. Start here
- `tracing`: builds a trace. `costs` writes its ledger, `prompt_caches` knows what was cached, and `grading` finds harm
- `bill`: defines the whole bill, and models a client that compacts by itself. `lines` applies both to one trace
- `tally`, `report`: add the lines up. `trial` compares active sessions with those in shadow mode
- `whatif`: estimates the same traffic under other settings. `advice` gives the verdict on them
- `verdicts`: adds labels up
- `detail`, `rebuild`, `sent`: one trace's pages, its views as request bodies, and their text for people
- `counters`, `spans`: the same figures for Prometheus and OpenTelemetry

No model sees a shadow view, so its cost has no rounds of the memory tools.

The *overlap* of two policies is the share of pages, of those that either view holds or quotes, that both do. It leaves
out requests that neither paged. A trial's intervals are Welch's, and those of win rates are Wilson's.
"""
