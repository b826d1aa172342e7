"""The requests that Memex sends by itself in a *pause*, the time between a reply and its conversation's next request.

A *warm-up* has a local server compute the view of a coming eviction. A *refresh* keeps a provider's prompt cache from
expiring. Both repeat a client's request with the least output, and with that request's key, which is kept in memory
until the pause ends and never stored. Neither is ever the reason that a client's request fails.

    scheduler       one task for each pause, and making way for clients' requests
    sender          sends one such request, unless its text has been deleted, and records it
    keep_alive      when to refresh a cache, and whether the conversation's account can pay
    pace            how fast a server computes, and how long its clients pause
    bodies          how each API is asked to read a prompt and say next to nothing
"""
