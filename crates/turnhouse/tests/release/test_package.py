"""`scripts/package`, and a binary that is installed outside the checkout."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from harness import BINARY, SCRIPT
from harness.house import REPOSITORY

PACKAGE = REPOSITORY / "scripts/package"


def run(*words, **options):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def unpacked(folder):
    # A debug binary is large, and slow to compress.
    run("strip", "-o", folder / "built", BINARY)
    env = os.environ | {"GZIP_LEVEL": "1"}
    archive = Path(run(PACKAGE, "--binary", "built", "--out", "dist", cwd=folder, env=env).strip())
    (folder / "built").unlink()
    assert run("sha256sum", "--check", f"{archive}.sha256", cwd=folder / "dist").endswith("OK\n")
    run("tar", "xf", archive, cwd=folder)
    root = folder / archive.name.removesuffix(".tar.gz")
    for name in ["LICENSE", "README.md", "docs/reference/editors.md", "config/config.toml"]:
        assert (root / name).read_text() == (REPOSITORY / name).read_text()
    completions = [file.read_text() for file in root.glob("share/*/*/*turnhouse*")]
    assert len(completions) == 3 and all("gateway" in each for each in completions)
    return root / "bin/turnhouse"


def test_installed_outside_the_checkout_it_runs_a_turn_and_makes_extensions(house):
    """From the archive, unless scripts/test-install names the binary that cargo installed."""
    house.prefix = [os.environ.get("INSTALLED_TURNHOUSE") or unpacked(house.root)]
    assert house.cli("run", "-m", SCRIPT, "say hello").stdout == "hello\n"
    assert Path(f"/proc/{house.pid()}/exe").samefile(house.prefix[0])
    for language in ("python", "node"):
        house.cli("ext", "new", language, "--lang", language)
        house.cli("ext", "install", language, "--yes")
        call = f'tool {language}_greet {{"name": "Ada"}}'
        assert house.cli("run", "-m", SCRIPT, call).stdout == "Hello, Ada!\n"
    house.cli("ext", "new", "rust", "--lang", "rust")
    members = run("cargo", "metadata", "--no-deps", "--format-version=1", cwd=house.work / "rust")
    assert str(house.work / "rust/kit/sdk") in members and str(REPOSITORY) not in members


def test_with_no_binary_it_builds_one_with_lto(tmp_path):
    """A stand-in for cargo puts a program where the real one would, for the profile it is given."""
    cargo = tmp_path / "cargo"
    cargo.write_text(
        '#!/bin/sh\nwhile [ "${1?}" != --profile ]; do shift; done\n'
        'install -D "$(dirname "$0")/built" "$CARGO_TARGET_DIR/$2/turnhouse"\n'
    )
    cargo.chmod(0o755)
    (tmp_path / "built").write_text("#!/bin/sh\necho turnhouse 1.2.3\n")
    target = tmp_path / "target"
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CARGO_TARGET_DIR": str(target)}
    assert "turnhouse-1.2.3-" in run(PACKAGE, "--out", tmp_path / "dist", env=env)

    profiles = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["profile"]
    [used] = os.listdir(target)
    assert profiles[used]["lto"] and "lto" not in profiles["release"]


@pytest.mark.parametrize(
    ("flags", "says"),
    [(["--binary", "/bin/true"], "not a turnhouse"), (["--out"], "needs a path"), (["x"], "usage")],
)
def test_package_refuses_bad_arguments(flags, says):
    ran = subprocess.run([PACKAGE, *flags], capture_output=True, text=True)
    assert ran.returncode == 2 and says in ran.stderr
