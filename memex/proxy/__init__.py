"""HTTP, on both sides. It carries out what `engine` decides.

An *exchange* is one paged request, from its parsed body to the last byte of its reply. A *tenant* is a set of keys with
its own archive and policy.

- `gateway`, `exchange`: the path of a request to `/v1`. Start here. `passthrough` takes the routes that are not paged
- `auth`, `clients`, `guards`, `quotas`: who calls, in which session, and within which limits
- `downstream`, `upstream`: the client's end, and the model's
- `routes`, `dashboard`: Memex's own API, and its web page
- `server`, `app`, `services`, `runtime`, `upkeep`: the process, and its long-lived parts
- `embedded`: the same application inside another program, as `memex.Middleware`
- `pauses`: the requests that Memex sends by itself between a client's
- `hosting`: connections, open files, memory for bodies, and several processes
- `logs`, `metrics`: what operators watch
"""
