"""The wheel and the npm package, built and installed outside the checkout."""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

from .house import REPOSITORY, TARGET

NODE_MODULES = REPOSITORY / "target/node/node_modules"


def run(*words, **options):
    ran = subprocess.run(words, capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran


class Packages:
    """pytest's workers share one folder, and whichever comes first fills it."""

    def __init__(self, folder):
        self.python, self.node = folder / "python", folder / "node"
        with open(folder.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "installed").exists():
                self._install(folder / "dist")
                (folder / "installed").touch()

    def _install(self, dist):
        run(REPOSITORY / "scripts/package-libraries", dist)
        [wheel], [tarball] = dist.glob("*.whl"), dist.glob("*.tgz")
        # The dependencies are those that the tests' own tools brought, so no network is needed.
        uv = [Path(sys.executable).with_name("uv"), "pip", "install", "--offline", "--no-cache"]
        run(*uv, "--python", sys.executable, "--no-deps", "--target", self.python, wheel)
        self.node.mkdir(exist_ok=True)
        (self.node / "package.json").write_text("{}")
        others = [NODE_MODULES / name for name in ("@standard-schema/spec", "@types/node", "zod")]
        npm = ["npm", "install", "--offline", "--no-audit", "--ignore-scripts"]
        run(*npm, "--install-links=false", tarball, *others, cwd=self.node)

    def compile(self, name, sources):
        """Type-checks and compiles TypeScript against the package. Gives each program's path."""
        folder = self.node / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        paths = [folder / f"{number}.mts" for number in range(len(sources))]
        for path, source in zip(paths, sources, strict=True):
            path.write_text(source)
        options = ["--strict", "--module", "nodenext", "--target", "es2023", "--types", "node"]
        run(NODE_MODULES / ".bin/tsc", *options, *paths, cwd=folder)
        return [path.with_suffix(".mjs") for path in paths]

    def environment(self, house):
        """That of a user who has installed the binary and the wheel."""
        return house.env | {"PATH": f"{TARGET}:{house.env['PATH']}", "PYTHONPATH": str(self.python)}
