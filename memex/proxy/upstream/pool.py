"""A server's connections to its upstreams."""

from memex.proxy.upstream.client import new_client
from memex.proxy.upstream.vllm_servers import VllmServers
from memex.proxy.upstream.windows import Windows
from memex.store.log.event_log import EventLog


class Upstreams:
    """One connection pool for all upstreams, and the two parts that call them outside a client's request."""

    def __init__(self, log: EventLog) -> None:
        self.http = new_client()
        self.vllm = VllmServers(log, self.http)
        self.windows = Windows(self.http)
