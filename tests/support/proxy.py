"""A faulty network in front of a test's own Redis."""

import socket
from contextlib import suppress
from threading import Thread


class Proxy:
    def __init__(self, redis_url):
        self._target = redis_url.removeprefix("unix://")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        self.silent = False
        self.drop_reply_to = None
        """The next command with these bytes reaches Redis, and then its connection breaks."""
        Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server, doomed = (
                    self._listener.accept()[0],
                    socket.socket(socket.AF_UNIX),
                    [],
                )
                server.connect(self._target)
                Thread(target=self._requests, args=[client, server, doomed], daemon=True).start()
                Thread(target=self._replies, args=[client, server, doomed], daemon=True).start()

    def _requests(self, client, server, doomed):
        with suppress(OSError), client, server:
            while data := client.recv(2**16):
                if self.drop_reply_to and self.drop_reply_to in data:
                    self.drop_reply_to = doomed.append(True)
                if not self.silent:
                    server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _replies(self, client, server, doomed):
        with suppress(OSError):
            while (data := server.recv(2**16)) and not doomed:
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)
