"""A relay in front of the test's PostgreSQL that can be cut or frozen."""

import socket
import threading
from contextlib import suppress

from psycopg.conninfo import conninfo_to_dict


class Wire:
    def __init__(self, url):
        target = conninfo_to_dict(url)
        self._host, self._port = target["host"], int(target.get("port", 5432))
        self._listener, self._sockets = socket.create_server(("127.0.0.1", 0)), []
        self.url = f"{url}&host=127.0.0.1&port={self._listener.getsockname()[1]}"
        self.up, self.moving = True, threading.Event()
        self.moving.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                if not self.up:
                    near.close()
                    continue
                local = self._host.startswith("/")
                far = socket.socket(socket.AF_UNIX if local else socket.AF_INET)
                far.connect(f"{self._host}/.s.PGSQL.{self._port}" if local else (self._host, self._port))
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.moving.wait()
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        self.up = False
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def freeze(self):
        self.moving.clear()

    def mend(self):
        self.up = True
        self.moving.set()

    def close(self):
        self.moving.set()
        self.cut()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        for end in (self._listener, *self._sockets):
            end.close()
