"""One machine's link to the database, which can be cut."""

import socket
import threading
from contextlib import suppress


class Cable:
    def __init__(self, port: int) -> None:
        self.target = ("127.0.0.1", port)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self.listener.getsockname()[1]
        self.ends: set[socket.socket] = set()
        # So that a connection is made wholly before a cut, or not at all.
        self.lock = threading.Lock()
        self.is_up, self.has_answers = True, threading.Event()
        self.has_answers.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def through(self, url: str) -> str:
        return url.replace(f":{self.target[1]}/", f":{self.port}/")

    def lose_answers(self) -> None:
        """Statements still arrive and take effect, and their sender hears nothing."""
        self.has_answers.clear()

    def cut(self) -> None:
        with self.lock:
            self.is_up = False
            for end in self.ends:
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
        self.has_answers.set()

    def mend(self) -> None:
        self.is_up = True

    def close(self) -> None:
        self.cut()
        with self.listener:
            self.listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while True:
            try:
                near = self.listener.accept()[0]
            except OSError:
                return
            threading.Thread(target=self._carry, args=[near], daemon=True).start()

    def _carry(self, near: socket.socket) -> None:
        """Only this closes a connection's sockets, once nothing reads them."""
        with near, socket.socket() as far:
            with self.lock:
                if not self.is_up or far.connect_ex(self.target):
                    return
                self.ends |= {near, far}
            for end in near, far:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(target=self._copy, args=[far, near, True], daemon=True)
            answers.start()
            self._copy(near, far, False)
            answers.join()
            with self.lock:
                self.ends -= {near, far}

    def _copy(self, source: socket.socket, sink: socket.socket, is_an_answer: bool) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                if is_an_answer:
                    self.has_answers.wait()
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
