import errno
import os
from itertools import islice

import pytest

from harness.agents.agent import Agent, read_prompt
from substrate import Invalid, Unreadable, backoff, files, textfiles


def test_a_wait_doubles_up_to_its_cap_however_many_failures_came_before():
    assert [backoff.delay(failures, 0.5, 3) for failures in (0, 1, 2, 3, 10**6)] == [0.5, 1, 2, 3, 3]


def test_jitter_only_shortens_a_wait():
    waits = list(islice(backoff.delays(8, 8, jitter=0.5), 100))
    assert 4 <= min(waits) < max(waits) <= 8


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "file"
    files.write(path, b"old")
    with pytest.raises(ZeroDivisionError), files.writing(path) as file:
        file.write(b"new")
        raise ZeroDivisionError
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"old", ["file"])


def test_the_content_is_synced_before_it_has_its_name_and_the_folder_after(tmp_path, monkeypatch):
    path = tmp_path / "file"
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor), path.exists())))
    files.write(path, b"new")
    assert [(found.st_ino, named) for found, named in synced] == [
        (path.stat().st_ino, False),
        (tmp_path.stat().st_ino, True),
    ]
    assert synced[0][0].st_size == 3


@pytest.mark.parametrize(("private", "mode"), [(False, 0o751), (True, 0o600)])
def test_a_file_keeps_its_permissions_unless_it_is_private(tmp_path, private, mode):
    path = tmp_path / "file"
    path.touch()
    path.chmod(0o751)
    files.write(path, b"new", private=private)
    assert path.stat().st_mode & 0o777 == mode


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_taken_name_is_refused_when_overwriting_is_off(tmp_path, monkeypatch, hard_links):
    def refuse(*paths):
        raise OSError(errno.EPERM, "No hard links here")

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    path = tmp_path / "file"
    files.write(path, b"first", overwrite=False)
    with pytest.raises(FileExistsError):
        files.write(path, b"second", overwrite=False)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"first", ["file"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
@pytest.mark.parametrize("text", ["", "id,name\n0,Oslo\n1,€5\n", "id,n\n1,Łódź żółć\n", "# coding: cp1252\né 😀"])
def test_unicode_reads_the_same_however_it_was_saved(text, encoding):
    data = text.replace("\n", "\r\n").encode(encoding)
    assert textfiles.decode(data, "it") == text
    assert textfiles.encoding_of(data, windows=True) == textfiles.encoding_of(data)


@pytest.mark.parametrize("text", ['{"id":1,"a":"€5"}\n', "±5°C", "©®™", "a\x1b[0m"])
def test_odd_looking_utf_8_is_never_taken_for_windows_text(text):
    assert text.encode().decode(textfiles.encoding_of(text.encode(), windows=True)) == text


@pytest.mark.parametrize("row", ["1,£1.99", "1;1°C;±0,5", "1;\N{EN DASH};\N{EN DASH}", "1,1½ x 1¾"])
def test_a_windows_sheet_full_of_signs_is_read(row):
    assert textfiles.encoding_of(("id,a\n" + f"{row}\n" * 60).encode("cp1252"), windows=True) == "cp1252"


@pytest.mark.parametrize("text", ["café", "Zoë\n", "She said “hi” and paid 5 €."])
def test_windows_text_is_read_only_where_it_is_allowed(text):
    assert textfiles.encoding_of(text.encode("cp1252"), windows=True) == "cp1252"
    with pytest.raises(Unreadable, match="Save it as UTF-8"):
        textfiles.decode(text.encode("cp1252"), "it")


def test_a_prompt_file_is_read_as_any_other_text_file(tmp_path):
    agent = Agent(name="greeter", model="any", prompt=(path := tmp_path / "prompt.md"))
    path.write_text("Grüße\r\n", "utf-16")
    assert read_prompt(agent) == "Grüße\n"
    path.write_text("Grüße\r\n", "cp1252")
    with pytest.raises(Invalid, match=r"agent greeter .* Save it as UTF-8"):
        read_prompt(agent)
