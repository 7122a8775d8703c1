import os
from types import SimpleNamespace

import pytest

from harness import ToolError
from harness.toolkit import file_tools


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "project"
    (root / ".git").mkdir(parents=True)
    (root / ".git/config").write_text("private")
    (tmp_path / "outside").write_text("private")
    for name, target in {"out": "../outside", "up": "..", "dangling": "../new", "alias": ".git"}.items():
        (root / name).symlink_to(target)
    return root


@pytest.fixture
def files(root):
    return SimpleNamespace(**{tool.name: tool for tool in file_tools(root)})


CLOSED = ["../outside", "a/../../outside", "out", "up/outside", "dangling", "alias/config", "", "a\0"]


@pytest.mark.parametrize("path", [*CLOSED, ".git/config", ".GIT/config", "a/.git", ".git./x", "ABSOLUTE"])
def test_no_tool_leaves_the_folder_or_enters_git(files, root, path):
    path = str(root.parent / "outside") if path == "ABSOLUTE" else path
    more = {"write_file": {"text": "x"}, "edit_file": {"old": "private", "new": "x"}, "search_files": {"text": "p"}}
    for name, tool in vars(files).items():
        with pytest.raises(ToolError):
            tool(path=path, **more.get(name, {}))
    assert (root.parent / "outside").read_text() == (root / ".git/config").read_text() == "private"
    assert not (root.parent / "new").exists()


def test_a_search_follows_no_link_and_waits_on_no_pipe(files, root):
    os.mkfifo(root / "pipe")
    files.write_file("src/a.py", "one\nnot private\n")
    assert files.search_files("private") == "src/a.py:2: not private"
    assert "config" not in files.list_files()
    with pytest.raises(ToolError, match="not a plain file"):
        files.read_file("pipe")


def test_an_edit_keeps_line_ends_and_mode_and_happens_once(files, root):
    (root / "run").write_bytes(b"a\r\nb\r\n")
    (root / "run").chmod(0o755)
    files.edit_file("run", "a\nb", "a\nb\nc")
    with pytest.raises(ToolError, match="already"):
        files.edit_file("run", "a\nb", "a\nb\nc")
    assert ((root / "run").read_bytes(), os.access(root / "run", os.X_OK)) == (b"a\r\nb\r\nc\r\n", True)
    files.delete_file("run")
    with pytest.raises(ToolError, match="No such file"):
        files.read_file("run")


def test_a_long_file_comes_in_parts(files):
    files.write_file("long", "a" * 60_000 + "the rest")
    assert files.read_file("long").endswith("offset=60000.]")
    assert files.read_file("long", offset=60_000) == "the rest"


def test_read_only_tools_have_no_effects(root):
    assert {tool.effect for tool in file_tools(root, read_only=True)} == {"read"}
