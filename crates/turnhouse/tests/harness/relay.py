"""A socket in front of the daemon's, whose connections a test can cut."""

import socket
import threading
from contextlib import contextmanager, suppress


class Relay:
    def __init__(self, path, target):
        self.path, self.target = str(path), target
        self.listener = socket.create_server(self.path, family=socket.AF_UNIX)
        self.links, self.heard = [], b""
        self.changed, self.gate = threading.Condition(), threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def outage(self):
        """Cuts every connection, and holds new ones until the block ends."""
        with self.gate:
            for link in self.links:
                with suppress(OSError):
                    link.shutdown(socket.SHUT_RDWR)
            self.heard = b""
            yield

    def cut(self):
        with self.outage():
            pass

    def wait_for(self, text):
        """Until the daemon has sent it, since the last cut."""
        with self.changed:
            assert self.changed.wait_for(lambda: text.encode() in self.heard, 30)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        for each in [self.listener, *self.links]:
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.socket(socket.AF_UNIX)
                with self.gate:
                    self.links += [near, far]
                    far.connect(self.target)
                for way in [(near, far, False), (far, near, True)]:
                    threading.Thread(target=self._copy, args=way, daemon=True).start()

    def _copy(self, source, sink, is_daemons):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
                with self.changed:
                    self.heard += data * is_daemons
                    self.changed.notify_all()
