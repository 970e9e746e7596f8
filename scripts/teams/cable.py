"""One machine's link to the database, which can be cut."""

import socket
import threading
from contextlib import suppress


class Cable:
    def __init__(self, port: int) -> None:
        self.target = ("127.0.0.1", port)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self.listener.getsockname()[1]
        self.ends: list[socket.socket] = []
        self.is_up, self.has_answers = True, threading.Event()
        self.has_answers.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def through(self, url: str) -> str:
        return url.replace(f":{self.target[1]}/", f":{self.port}/")

    def lose_answers(self) -> None:
        """Statements still arrive and take effect, and their sender hears nothing."""
        self.has_answers.clear()

    def cut(self) -> None:
        self.is_up = False
        while self.ends:
            with self.ends.pop() as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.has_answers.set()

    def mend(self) -> None:
        self.is_up = True

    def close(self) -> None:
        self.cut()
        with self.listener:
            self.listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.socket()
                if not self.is_up or far.connect_ex(self.target):
                    near.close()
                    far.close()
                    continue
                self.ends += [near, far]
                for way in [(near, far, False), (far, near, True)]:
                    way[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=way, daemon=True).start()

    def _copy(self, source: socket.socket, sink: socket.socket, is_an_answer: bool) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                if is_an_answer:
                    self.has_answers.wait()
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
