"""What happened to each request, and what it cost. None of it runs on the request path.

A *trace* is the record of one request, and its *ledger* sets its cost against going direct. A *lane* is
one policy's series of views: the served one, or the shadow one. A *label* is somebody's verdict on a page or a view.

- `recorder`: plans shadow views and writes traces, behind a `queue`. Start here
- `tracing`: builds a trace, from `costs`, `prompt_caches` and `grading`
- `report`, `whatif`, `verdicts`: add traces and labels up. `trial` sets active sessions against those in shadow mode
- `detail`, `rebuild`, `sent`: one trace's pages, its views as request bodies, and their text for people
- `counters`, `spans`: the same figures for Prometheus and OpenTelemetry
"""
