"""Triage asks for the pull request where it pushed. Scripts stand in for gh and ssh, and no remote is contacted."""

import os

import pytest

from consumers.triage.pull_requests import PullRequests
from consumers.triage.repository import Repository
from examples.triage.demo import git, make_repository

PROGRAMS = {
    "gh": 'for word; do case $word in --repo=*) GH_REPO=${word#--repo=};; esac; done; echo "${GH_REPO:-upstream}"',
    "ssh": '[ "$2" = work ] && echo hostname forge.example || echo hostname "$2"',
}
MINE = "forge.example/me/shop"


@pytest.fixture
def clone(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("GH_REPO", raising=False)
    for name, script in PROGRAMS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    make_repository(folder := tmp_path / "shop")
    git(folder, "remote", "add", "upstream", "https://forge.example/them/shop.git")
    git(folder, "remote", "add", "origin", f"https://{MINE}.git")
    return folder


async def asked(clone, remote=None, create=None, lookup=None):
    requests = await PullRequests.of(await Repository.open(clone, None, remote), create, lookup)
    return {await requests.open("fix", "Title", "Body"), await requests.find("fix")}


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("remote.origin.url", f"https://me:secret@{MINE}"),
        ("remote.origin.url", "git@work:me/shop.git"),
        ("remote.origin.url", "ssh://git@forge.example:2222/me/shop.git"),
        ("url./mirror/shop.git.pushInsteadOf", f"https://{MINE}.git"),
    ],
)
async def test_the_pull_request_is_opened_and_sought_where_the_branch_is_pushed(clone, setting, value):
    git(clone, "config", setting, value)
    assert await asked(clone) == {MINE}


async def test_the_chosen_remote_and_its_push_address_count(clone):
    assert await asked(clone, "upstream") == {"forge.example/them/shop"}
    git(clone, "config", "remote.upstream.pushurl", f"https://{MINE}")
    assert await asked(clone, "upstream") == {MINE}


async def test_the_operators_own_commands_are_told_too(clone):
    assert await asked(clone, create=["gh", "pr", "create", "--draft"], lookup=["gh", "pr", "list"]) == {MINE}
