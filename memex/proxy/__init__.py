"""The HTTP layer, towards both the client and the model. It carries out what `engine` decides.

An *exchange* is one paged request, from its parsed body to the last byte of its reply. A *tenant* is a set of API keys
with its own archive and policy.

- `gateway` and `exchange` are the path of a request to `/v1`. Start here. `passthrough` forwards unpaged routes.
- `auth`, `clients`, `guards` and `quotas` work out who is calling, in which session, and within which limits.
- `downstream` talks to the client, and `upstream` to the model's server.
- `routes` is Memex's own API, and `dashboard` is its web page.
- `server`, `app`, `services`, `settings` and `runtime` set up the process and its long-lived parts.
- `keeper` deletes from the archive on request, and `upkeep` does the background work on it.
- `embedded` runs the same application inside another program, as `memex.Middleware`.
- `pauses` sends the requests that Memex makes by itself between a client's requests.
- `hosting` manages connections, open files, memory for request bodies, and worker processes.
- `logs` and `metrics` are what operators watch.
"""
