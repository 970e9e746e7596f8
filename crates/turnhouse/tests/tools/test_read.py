"""The `read` tool."""

import base64
import json
import os

import pytest

from harness import SCRIPT


@pytest.fixture
def read(house):
    client = house.connect()

    def read(path, cwd=house.work, limits=None, **input):
        prompt = "tool read " + json.dumps({"path": str(path)} | input)
        session = client.once(SCRIPT, prompt, cwd=str(cwd), limits=limits)["session_id"]
        [result] = client.tool_results(session)
        return ("error: " if result.get("is_error") else "") + result["content"]

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_ordinary_file_reads_like_a_clean_one(house, read, encoding):
    (house.work / "ü b.txt").write_bytes("één\r\n日本\r\nend".encode(encoding))
    assert read("ü b.txt") == "één\n日本\nend"


def test_offset_and_limit_page_by_line(house, read):
    (house.work / "a").write_text("1\n2\n3\n4\n")
    assert read("a", offset=2, limit=2) == "2\n3\n[There is more. Read on with offset 4.]"
    assert read("a", offset=3, limit=2) == "3\n4\n"
    assert read("a", offset=3.0, limit=2.0) == "3\n4\n"
    assert read("a", offset=5) == "error: The offset is past the end: the file has 4 lines."


def test_a_large_file_can_be_read_whole_in_pages(house, read):
    text = "".join(f"{n} 日本語\n" for n in range(300))
    (house.work / "a").write_text(text)
    pages, offset = [], "1"
    while offset:
        page = read("a", offset=int(offset), limits={"max_tool_output_bytes": 1000})
        assert len(page.encode()) <= 1000
        page, _, offset = page.removesuffix(".]").partition("[There is more. Read on with offset ")
        pages.append(page)
    assert "".join(pages) == text


def test_an_endless_line_is_cut(house, read):
    (house.work / "a").write_text("日" * 1_000_000 + "\nnext")
    assert read("a").endswith("日\n[Line 1 is cut. The next has offset 2.]")
    assert read("a", offset=2) == "next"


def test_absolute_paths_and_links_work_inside_the_workspace(house, read):
    (house.work / "sub").mkdir()
    (house.work / "a").write_text("inside")
    (house.work / "link").symlink_to(house.work / "a")
    (house.root / "alias").symlink_to(house.work)
    for path in (house.work / "a", "link", "sub/../a", house.root / "alias" / "a"):
        assert read(path) == "inside"


def test_nothing_outside_the_workspace_is_read_or_revealed(house, read):
    (house.root / "secret").write_text("secret")
    (house.work / "link").symlink_to(house.root / "secret")
    (house.work / "up").symlink_to("..")
    for path in (house.root / "secret", "../secret", "link", "up/secret", "../missing"):
        assert "outside the workspace" in read(path)


def test_turnhouses_own_files_are_closed_even_inside_the_workspace(house, read):
    assert "Turnhouse's own files" in read("home/trust.json", cwd=house.root)


def test_what_is_not_a_text_file_is_an_error_that_says_so(house, read):
    (house.work / "binary").write_bytes(b"\x7fELF\0\0")
    os.mkfifo(house.work / "fifo")
    assert "no such file" in read("missing")
    assert "a folder" in read(".")
    assert "binary file" in read("binary")
    assert "not a regular file" in read("fifo")
    assert "'ofset' was unexpected" in read("a", ofset=1)


def test_an_image_is_given_as_one(house):
    png = b"\x89PNG\r\n\x1a\n" + bytes(30)
    (house.work / "a.bin").write_bytes(png)
    _, image = house.connect().tool("read", {"path": "a.bin"})["content"]
    assert image["source"] == {
        "type": "base64",
        "media_type": "image/png",
        "data": base64.b64encode(png).decode(),
    }
