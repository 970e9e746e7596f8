"""Small plugins in the shapes that people publish, and the places that they publish them."""

import io
import json
import tarfile
import zipfile

from .sandbox import git


def write(folder, files):
    """A file that is not a string is written as JSON, and one that begins `#!` can be run."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_text(text)
        if text.startswith("#!"):
            (folder / name).chmod(0o755)
    return folder


def skill(name, description="Does a thing", body="Do it."):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


def hooks(**events):
    """A hooks.json. Each event has a command, or a matcher and a command."""

    def group(given):
        matcher, command = ("", given) if isinstance(given, str) else given
        return [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]

    return {"hooks": {event: group(given) for event, given in events.items()}}


def commit(folder):
    """Commits all that is in the folder, and gives the commit."""
    for line in ("init -qb main", "add -A", "commit -qm Change"):
        git(folder, line)
    return git(folder, "rev-parse HEAD").strip()


def publish(site, name="tiny", python="", node=""):
    """A package for pip, and one for npm."""
    (site.folder / "simple" / name).mkdir(parents=True)
    with zipfile.ZipFile(site.folder / f"simple/{name}/{name}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", python)
        info = f"{name}-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    package = {"name": name, "version": "1.0.0"}
    with tarfile.open(site.folder / f"{name}.tgz", "w:gz") as tar:
        for file, text in {"package.json": json.dumps(package), "index.js": node}.items():
            member = tarfile.TarInfo(f"package/{file}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    versions = {"1.0.0": package | {"dist": {"tarball": f"{site.url}/{name}.tgz"}}}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    (site.folder / name).write_text(json.dumps(listing))
