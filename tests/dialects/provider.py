"""A provider on a real socket. It serves all three APIs strictly, caches as each does, and answers from a script."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.dialects import billing, chat_api, messages_api, responses_api
from tests.dialects.model import Exchange, Refused, Say

APIS = {"chat": chat_api, "responses": responses_api, "messages": messages_api}
ROUTES = {"chat": "chat/completions", "responses": "responses", "messages": "messages"}


def frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def unframe(stream):
    lines = [line.removeprefix(b"data: ") for line in stream.splitlines() if line.startswith(b"data: ")]
    return [json.loads(line) for line in lines if line != b"[DONE]"]


class Provider:
    """`script` takes an `Exchange` and returns a `Say`, or a status, a body and headers."""

    def __init__(self, script=lambda exchange: Say("Fine."), context_tokens=None):
        self.script, self.context_tokens = script, context_tokens
        self.exchanges, self.counted, self.refusals = [], [], []
        self.before_event = lambda event: True
        """May wait, or return False to break the stream off."""
        self._chains = {}
        self.hung_up = threading.Event()
        self.clock = time.time
        """Replace it to let cached prefixes expire."""
        self.terms = None
        """A `billing.Terms` for every model, in place of its own."""
        self._cache, self._lock, self._number = billing.Cache(), threading.Lock(), 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def forget(self):
        self.exchanges.clear()
        self._cache.entries.clear()

    @property
    def usd(self):
        """The whole bill so far."""
        return sum(exchange.usd for exchange in self.exchanges)

    def answer(self, path, headers, raw):
        """A status, a body or an iterator of events, and headers."""
        route = path.partition("?")[0]
        counting = route.endswith(("/count_tokens", "/input_tokens"))
        route = route.rpartition("/")[0] if counting else route
        api = next((APIS[name] for name in APIS if route.endswith(ROUTES[name])), None)
        with self._lock:
            self._number += 1
            exchange = Exchange(self._number, path, headers, raw)
            try:
                body = self._unchained(exchange.body) if api is responses_api else api and exchange.body
                exchange.blocks = api.read(body, headers) if api else []
            except (Refused, LookupError, TypeError, ValueError) as refusal:
                self.refusals.append(repr(refusal))
                return 400, api.error(str(refusal)), {}
            if api is messages_api and len(raw) > 32_000_000:
                return 413, api.error("request_too_large"), {}
            if counting:
                self.counted.append(exchange)
                return 200, {"input_tokens": exchange.tokens}, {}
            if self.context_tokens and exchange.tokens > self.context_tokens:
                return 400, api.too_long(exchange.tokens, self.context_tokens), {}
            if api:
                exchange.terms = self.terms or billing.terms_for(body["model"], api is messages_api)
                self._cache.charge(exchange, self.clock())
            self.exchanges.append(exchange)
            said = Say(output_tokens=0) if api and api.only_warms(body) else self.script(exchange)
        if not isinstance(said, Say):
            return said
        exchange.output_tokens = said.output_tokens
        reply = api.reply(exchange, said)
        if api is responses_api and body.get("store") is not False:
            self._chains[reply["id"]] = [*body["input"], *reply["output"]]
        if not exchange.body.get("stream"):
            return 200, reply, {}
        return 200, iter([*api.events(reply), *([b"data: [DONE]\n\n"] if api is chat_api else [])]), {}

    def _unchained(self, body):
        items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        if body.get("previous_response_id") in self._chains:
            items = [*self._chains[body.pop("previous_response_id")], *items]
        return {**body, "input": items}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        provider = self.server.provider
        raw = self.rfile.read(int(self.headers["content-length"]))
        received = {name.lower(): ",".join(self.headers.get_all(name)) for name in self.headers}
        status, answer, headers = provider.answer(self.path, received, raw)
        if isinstance(answer, dict):
            body = json.dumps(answer).encode()
            self._start(status, {"content-type": "application/json", "content-length": len(body), **headers})
            self.wfile.write(body)
            return
        self._start(status, {"content-type": "text/event-stream", "transfer-encoding": "chunked", **headers})
        try:
            for event in answer:
                if isinstance(event, dict) and not provider.before_event(event):
                    break
                data = frame(event) if isinstance(event, dict) else event
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            self.wfile.write(b"0\r\n\r\n")
        except OSError:
            provider.hung_up.set()
            self.close_connection = True

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
