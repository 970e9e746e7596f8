"""Where `ext install` takes a plugin from, and what it refuses to unpack."""

import io
import shutil
import tarfile
import zipfile

import pytest

from harness.plugins import commit, skill, write
from harness.sandbox import git

MANIFEST = ".claude-plugin/plugin.json"
INDEX = ".claude-plugin/marketplace.json"


def plugin(folder, name="notes", version="1.0.0"):
    manifest = {"name": name, "version": version}
    return write(folder, {MANIFEST: manifest, f"skills/{name}/SKILL.md": skill(name)})


def source_of(house, id):
    return house.json("trust", "list")["grants"][id]["source"]


def leftovers(house):
    return [*house.home.glob("extensions/*"), *house.home.glob("versions/*")]


@pytest.mark.parametrize("format", ["zip", "gztar", "tar"])
@pytest.mark.parametrize("is_wrapped", [True, False])
def test_an_archive_on_disk_or_at_a_url(house, site, format, is_wrapped):
    folder = plugin(house.root / "src/notes-main")
    archive = shutil.make_archive(
        site.folder / "v1", format, folder.parent if is_wrapped else folder
    )
    url = f"{site.url}/{archive.rpartition('/')[2]}"
    assert house.cli("ext", "install", archive, "--yes").stdout == "installed notes\n"
    house.cli("ext", "install", f"{url}?token=sesame", "--yes")
    assert source_of(house, "notes") == {"origin": url, "version": "1.0.0"}
    assert "sesame" not in str(house.audit())


def test_a_ref_and_a_subfolder_are_kept_shown_and_audited(house):
    repository = house.root / "repo"
    plugin(repository / "plugins/notes")
    first = commit(repository)
    git(repository, "tag v1")
    plugin(repository / "plugins/notes", version="2.0.0")
    commit(repository)
    install = ["ext", "install", repository.as_uri(), "--yes", "--subdir"]
    for ref in ("v1", first[:8]):
        assert first[:12] in house.cli(*install, "plugins/notes", "--ref", ref).stderr
        source = source_of(house, "notes")
        assert (source["commit"], source["version"]) == (first, "1.0.0")
    assert first in str(house.audit("trust")[-1])
    shown = house.cli("ext", "show", "notes").stdout
    assert all(each in shown for each in (repository.as_uri(), first[:12], "1.0.0"))

    assert "no branch" in house.cli(*install, "plugins/notes", "--ref", "v9", code=1).stderr
    assert "no folder nope" in house.cli(*install, "nope", code=1).stderr
    assert "outside" in house.cli(*install, "..", code=1).stderr


def test_a_marketplace_lists_its_own_folders_and_other_repositories(house):
    market, elsewhere = house.root / "market", house.root / "elsewhere"
    plugin(market / "plugins/near", "near")
    plugin(elsewhere / "deep", "far")
    pinned = commit(elsewhere)
    plugin(elsewhere / "deep", "far", "2.0.0")
    commit(elsewhere)
    far = {"source": "git-subdir", "url": elsewhere.as_uri(), "path": "deep", "sha": pinned}
    entries = [
        {"name": "near", "source": "./plugins/near"},
        {"name": "far", "source": far},
        {"name": "chosen", "source": "./", "strict": False, "skills": ["./skills/a"]},
        {"name": "packaged", "source": {"source": "npm", "package": "x"}},
        {"name": "sly", "source": "../elsewhere/deep"},
    ]
    skills = {f"skills/{name}/SKILL.md": skill(name) for name in "ab"}
    write(market, {INDEX: {"name": "m", "plugins": entries}} | skills)

    def install(*args, code=0):
        return house.cli("ext", "install", market, "--yes", *args, code=code).stderr

    assert "--plugin NAME among near, far" in install(code=2)
    assert "the nearest is near" in install("--plugin", "naer", code=2)
    assert "`npm`" in install("--plugin", "packaged", code=1)
    assert "outside" in install("--plugin", "sly", code=1)
    install("--plugin", "near")
    install("--plugin", "far")
    assert source_of(house, "far")["commit"] == pinned
    assert house.json("ext", "install", market, "--plugin", "chosen", "--dry-run")["skills"] == [
        "a"
    ]


def test_a_dry_run_lists_the_parts_and_changes_nothing(house):
    folder = write(plugin(house.root / "p"), {"commands/go.md": "Go.", ".lsp.json": {}})
    assert house.json("ext", "install", folder, "--dry-run") == {
        "id": "notes",
        "version": "1.0.0",
        "program": None,
        "skills": ["notes"],
        "commands": ["go"],
        "agents": [],
        "mcp": [],
        "hooks": [],
        "unsupported": ["language servers"],
    }
    assert (leftovers(house), house.audit()) == ([], [])


def member(name, **fields):
    info = tarfile.TarInfo(name)
    for key, value in fields.items():
        setattr(info, key, value)
    return info


def link(name, target, type=tarfile.SYMTYPE):
    return member(name, type=type, linkname=target)


BAD_TARS = {
    "up": ([member("../escaped")], "outside"),
    "absolute": ([member("/escaped")], "outside"),
    "link": ([link("etc", "/etc")], "outside"),
    "through a link": ([link("up", ".."), member("up/escaped")], "outside"),
    "chain of links": ([link("a/here", ".."), link("out", "a/here/..")], "outside"),
    "hard link": ([link("log", "../../../../../audit.jsonl", tarfile.LNKTYPE)], "outside"),
    "pipe": ([member("pipe", type=tarfile.FIFOTYPE)], "neither a file"),
    "large": ([member("large", size=513 << 20)], "512 MiB"),
    "many": ([member("empty")] * 50_001, "50,000 files"),
}


@pytest.mark.parametrize("name", BAD_TARS)
def test_a_bad_tar_is_refused_with_nothing_left_behind(house, name):
    members, why = BAD_TARS[name]
    (house.work / "p.tar").write_bytes(b"".join(each.tobuf() for each in members) + bytes(1024))
    assert why in house.cli("ext", "install", "p.tar", "--yes", code=1).stderr
    assert (leftovers(house), list(house.root.rglob("escaped"))) == ([], [])


def zipped(name, content="x"):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return data.getvalue()


BAD_ZIPS = {
    "up": (zipped("..\\escaped"), "outside"),
    "cut short": (zipped("a")[:-10], "not a zip or tar"),
    "a web page": (b"<html>Sign in</html>", "not a zip or tar"),
    "lies about a size": (
        zipped("a", "x" * 70_000).replace((70_000).to_bytes(4, "little"), b"\1\0\0\0"),
        "not a zip or tar",
    ),
}


@pytest.mark.parametrize("name", BAD_ZIPS)
def test_a_bad_zip_is_refused_with_nothing_left_behind(house, name):
    content, why = BAD_ZIPS[name]
    (house.work / "p.mcpb").write_bytes(content)
    assert why in house.cli("ext", "install", "p.mcpb", "--yes", code=1).stderr
    assert leftovers(house) == []


@pytest.mark.parametrize(
    "files",
    [
        {MANIFEST: {"name": "p", "skills": "../other"}},
        {MANIFEST: {"name": "p", "commands": ["/etc"]}},
        {MANIFEST: {"name": "p", "hooks": "../other/hooks.json"}},
        {".mcp.json": {"s": {"command": "${CLAUDE_PLUGIN_ROOT}/../other/run"}}},
        {"manifest.json": {"name": "p", "server": {"entry_point": "../other/run"}}},
    ],
)
def test_a_bundle_that_points_outside_its_folder_is_refused(house, files):
    folder = write(house.root / "p", files)
    assert "outside" in house.cli("ext", "install", folder, "--yes", code=1).stderr
    assert leftovers(house) == []
