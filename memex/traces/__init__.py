"""What happened to each request, and what it cost. None of it runs on the request path.

A *trace* is the record of one request, and its *ledger* sets its cost against going direct. A *lane* is
one policy's series of views: the served one, or the shadow one. A *label* is somebody's verdict on a page or a view.

- `recorder`: plans shadow views and writes traces, behind a `queue`. Start here
- `tracing`: builds a trace, from `costs`, `prompt_caches` and `grading`
- `report`, `whatif`, `verdicts`: add traces and labels up. `trial` sets active sessions against those in shadow mode
- `detail`, `rebuild`, `sent`: one trace's pages, its views as request bodies, and their text for people
- `counters`, `spans`: the same figures for Prometheus and OpenTelemetry

Going direct costs the whole history with all but its new messages cached. A cache counts as expired after twice the
profile's `cache_life_s`, or after that life where the upstream reports no hit, and going direct then pays for the miss
too. No model sees a shadow view, so its cost has no hidden rounds.

The what-if drops a window that is over budget on more than 2% of requests, evicts on more than one in five, or is blind
on more than 5% of steps. If none of the rest saves 3%, it recommends the largest. It leaves out hidden rounds, and
takes recall to be as large as under the current window.

The *overlap* of two policies is the share of pages, of those that either view holds or quotes, that both do. It leaves
out requests that neither paged. A trial's intervals are Welch's, and those of win rates are Wilson's.
"""
