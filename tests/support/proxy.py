"""A faulty network in front of a test's own Redis."""

import socket
import time
from contextlib import suppress
from threading import Lock, Thread
from urllib.parse import urlsplit


class Proxy:
    def __init__(self, redis_url):
        self.lead_to(redis_url)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        self.silent = False
        self.silent_from = None
        """The next command with these bytes is the first that the silence swallows."""
        self.drop_reply_to = None
        """The next command with these bytes reaches Redis, and then its connection breaks."""
        self.bytes_per_second = None
        """In each direction, for all connections together."""
        self.requested = self.replied = 0
        self._turns = {"up": [Lock(), 0.0], "down": [Lock(), 0.0]}
        Thread(target=self._accept, daemon=True).start()

    def lead_to(self, redis_url):
        url = urlsplit(redis_url)
        self._target = (
            (socket.AF_INET, (url.hostname, url.port)) if url.port else (socket.AF_UNIX, url.path)
        )

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, doomed = self._listener.accept()[0], []
                (server := socket.socket(self._target[0])).connect(self._target[1])
                Thread(target=self._requests, args=[client, server, doomed], daemon=True).start()
                Thread(target=self._replies, args=[client, server, doomed], daemon=True).start()

    def _requests(self, client, server, doomed):
        with suppress(OSError), client, server:
            while data := client.recv(2**16):
                if self.drop_reply_to and self.drop_reply_to in data:
                    self.drop_reply_to = doomed.append(True)
                if self.silent_from and self.silent_from in data:
                    self.silent, self.silent_from = True, None
                self.requested += len(data)
                self._throttle("up", data)
                if not self.silent:
                    server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _replies(self, client, server, doomed):
        with suppress(OSError):
            while (data := server.recv(2**16)) and not doomed:
                self.replied += len(data)
                self._throttle("down", data)
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)

    def _throttle(self, direction, data):
        if self.bytes_per_second:
            with (turn := self._turns[direction])[0]:
                turn[1] = due = max(turn[1], time.monotonic()) + len(data) / self.bytes_per_second
            time.sleep(max(0, due - time.monotonic()))
