"""The proxy inside another program, which is called the *host* here. Users know it as `memex.Middleware`.

It is the server's own ASGI application without a socket. It runs on an event loop in a thread of its own, because the
engine belongs to one loop, while a host may call from many threads, from several loops, or from none. Planning
therefore never holds up the host's loop, and a mounted app needs no lifespan events, which Starlette does not pass on.

- `middleware`: the public object
- `runner`: that thread, and opening and closing the archive
- `clients`: the HTTP clients for the SDKs. `targets` decides which of their requests are paged, and where those go
- `mounted`: the ASGI app, and whom it lets in
"""
