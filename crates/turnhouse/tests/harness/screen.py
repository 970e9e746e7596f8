"""A command on a terminal of its own."""

import os
import pty
import re
import termios

from .house import BINARY


def plain(shown):
    return re.sub(r"\x1b\[[?\d]*[a-zA-Z]|\r", "", shown)


class Screen:
    def __init__(self, house, *args, cwd=None, **env):
        self.keys, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (30, 200))
        house.prefix = ["setsid", "--ctty", "--wait", BINARY]
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        self.process = house.spawn(*args, env={"TERM": "xterm"} | env, cwd=cwd, **ends)
        house.prefix = [BINARY]
        os.close(terminal)
        self.unread = b""

    @classmethod
    def chat(cls, house, *args, **options):
        screen = cls(house, "chat", *args, **options)
        screen.greeting = screen.until(">>> ")
        return screen

    def until(self, words):
        while words.encode() not in self.unread:
            self.unread += os.read(self.keys, 65536)
        shown, _, self.unread = self.unread.partition(words.encode())
        return shown.decode()

    def type(self, keys, until=None):
        os.write(self.keys, keys.encode())
        return self.until(until) if until else ""

    def say(self, keys, reply):
        """Gives what is shown up to the reply, and waits for the next prompt."""
        shown = self.type(keys + "\r", f"{reply}\r\n")
        self.until(">>> ")
        return shown

    def enter(self, keys):
        """Gives all that is shown up to the next prompt, with no styles."""
        self.type(keys + "\r", "\r\n")
        return plain(self.until(">>> "))

    def leave(self):
        self.type("\x04")
        self.ends(0)

    def ends(self, code):
        assert self.process.wait() == code
        os.close(self.keys)
