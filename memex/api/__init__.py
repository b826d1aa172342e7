"""Memex as a library: the proxy's archive, search and pager, for a program that calls the model itself.

- `archive`: `memex.Archive`. `awaitable` offers its methods to async code
- `values`: what its methods return
- `requests`: from a caller's messages and names to the request that a client would have sent
- `backend`: where an `Archive` gets its configuration and its engine, which it may share with `memex.Middleware`
"""
