"""Opening and finding pull requests through the operator's commands. A report reaches them on standard input only."""

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from consumers.triage.commands import CommandFailed, output_of
from consumers.triage.repository import Repository
from substrate import Invalid

_CREATE = ("gh", "pr", "create")
# Anyone can give a branch of their fork the same name.
_LOOKUP = ("gh", "pr", "list", "--state=all", "--json=url,isCrossRepository")
_NOT_FROM_FORKS = "--jq=.[] | select(.isCrossRepository | not) | .url"
_ADDRESS_CHARACTERS = 500
_HOST = r"(?:[^/]*@)?(?P<host>\w[\w.-]*)"
_NAME = r"(?P<name>[\w.-]+/[\w.-]+?)(?:\.git)?/?"
_URL = re.compile(rf"[a-z+]+://{_HOST}(?::\d+)?/{_NAME}")
_SHORT_SSH = re.compile(rf"{_HOST}:/?{_NAME}")


@dataclass(frozen=True)
class PullRequests:
    repository: Repository
    create: Sequence[str]
    lookup: Sequence[str] | None
    pushed_to: str | None  # as HOST/OWNER/NAME

    @classmethod
    async def of(
        cls, repository: Repository, create: Sequence[str] | None, lookup: Sequence[str] | None
    ) -> Self | None:
        """None if there is nowhere to open one: no remote, and no command of the operator's."""
        pushed_to = await _pushed_to(repository)
        if create is None:
            if repository.remote is None:
                return None
            # Left to choose, gh prefers a remote named upstream, which does not have the branch.
            there = f"--repo={pushed_to or _without_user((await repository.push_addresses())[0])}"
            create, lookup = (*_CREATE, there), lookup or (*_LOOKUP, _NOT_FROM_FORKS, there)
        create = _found(create, "--pr-command")
        return cls(repository, create, _found(lookup, "--pr-lookup") if lookup else None, pushed_to)

    async def open(self, branch: str, title: str, body: str) -> str | None:
        """Returns its address, if the command printed one."""
        options = [f"--head={branch}", f"--base={self.repository.base}", f"--title={title}", "--body-file=-"]
        return await self._ask([*self.create, *options], body.encode())

    async def find(self, branch: str) -> str | None:
        if not self.lookup:
            return None
        return await self._ask([*self.lookup, f"--head={branch}"])

    async def _ask(self, command: list[str], given: bytes = b"") -> str | None:
        # The operator's own command may call gh too.
        env = {"GH_REPO": self.pushed_to, **os.environ} if self.pushed_to else None
        return _address(await output_of(command, self.repository.folder, given=given, env=env))


async def _pushed_to(repository: Repository) -> str | None:
    """None if the remote is no repository on a host. An address may hold a password, and the result never does."""
    for address in await repository.push_addresses():
        if found := _URL.fullmatch(address) or _SHORT_SSH.fullmatch(address):
            host = found["host"]
            if found.re is _SHORT_SSH or "ssh" in address.partition(":")[0]:
                host = await _behind_ssh_alias(host, repository.folder)
            return f"{host}/{found['name']}"
    return None


async def _behind_ssh_alias(host: str, folder: Path) -> str:
    """With -G, ssh prints its settings and connects to nothing."""
    with contextlib.suppress(CommandFailed):
        if found := re.search(r"^hostname (\S+)", await output_of(["ssh", "-G", host], folder), re.MULTILINE):
            host = found[1]
    return "github.com" if host == "ssh.github.com" else host


def _without_user(address: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", address)


def _found(command: Sequence[str], option: str) -> list[str]:
    if isinstance(command, str) or not command:
        raise Invalid(f"{option} must be a program and its arguments, such as ['gh', 'pr', 'create'].")
    if not (program := shutil.which(command[0])):
        raise Invalid(f"The program {command[0]} was not found. Install it, or name another with {option}.")
    return [str(Path(program).absolute()), *command[1:]]


def _address(output: str) -> str | None:
    return "".join(filter(str.isprintable, output.strip().rpartition("\n")[2][:_ADDRESS_CHARACTERS])) or None
