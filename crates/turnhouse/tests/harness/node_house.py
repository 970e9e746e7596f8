"""A house whose sessions work through a node, so that the tools' tests run there unchanged."""

import json
import re

from .house import BINARY, House


class NodeHouse(House):
    def __init__(self, root):
        super().__init__(root)
        self.folders = {
            str(path): f"w{n}" for n, path in enumerate([self.work, root, self.work / "d"])
        }
        self.opened = root / "opened"
        self.configure("")

    def configure(self, text):
        start = f'touch {self.opened}; TURNHOUSE_HOME={self.home} exec "$@"'
        via = f'via = {json.dumps(["sh", "-c", start, "sh"])}\nnode_command = ["{BINARY}", "node"]'
        text += "".join(
            f'\n[workspaces.{name}]\nroot = "{path}"' for path, name in self.folders.items()
        )
        super().configure(
            re.sub(r"\[workspaces\.\w+\]", lambda header: f"{header[0]}\n{via}", text)
        )

    def connect(self):
        client = super().connect()
        create = client.session

        def session(model, **params):
            params.setdefault("workspace", self.folders[params.get("cwd", str(self.work))])
            return create(model, **params)

        client.session = session
        return client

    def close(self):
        super().close()
        assert self.opened.exists(), "no call went to a node"
