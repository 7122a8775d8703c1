"""Opening and finding pull requests through the operator's commands. A report reaches them on standard input only."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from consumers.triage.commands import output_of
from consumers.triage.repository import Repository
from substrate import Invalid

_CREATE = ("gh", "pr", "create")
# Anyone can give a branch of their fork the same name.
_LOOKUP = ("gh", "pr", "list", "--state=all", "--json=url,isCrossRepository")
_NOT_FROM_FORKS = "--jq=.[] | select(.isCrossRepository | not) | .url"
_ADDRESS_CHARACTERS = 500


@dataclass(frozen=True)
class PullRequests:
    repository: Repository
    create: Sequence[str]
    lookup: Sequence[str] | None

    @classmethod
    def of(cls, repository: Repository, create: Sequence[str] | None, lookup: Sequence[str] | None) -> Self | None:
        """None if there is nowhere to open one: no remote, and no command of the operator's."""
        if create is None:
            if repository.remote is None:
                return None
            create, lookup = _CREATE, lookup or (*_LOOKUP, _NOT_FROM_FORKS)
        return cls(repository, _found(create, "--pr-command"), _found(lookup, "--pr-lookup") if lookup else None)

    async def open(self, branch: str, title: str, body: str) -> str | None:
        """Returns its address, if the command printed one."""
        options = [f"--head={branch}", f"--base={self.repository.base}", f"--title={title}", "--body-file=-"]
        return _address(await output_of([*self.create, *options], self.repository.folder, given=body.encode()))

    async def find(self, branch: str) -> str | None:
        if not self.lookup:
            return None
        return _address(await output_of([*self.lookup, f"--head={branch}"], self.repository.folder))


def _found(command: Sequence[str], option: str) -> list[str]:
    if isinstance(command, str) or not command:
        raise Invalid(f"{option} must be a program and its arguments, such as ['gh', 'pr', 'create'].")
    if not (program := shutil.which(command[0])):
        raise Invalid(f"The program {command[0]} was not found. Install it, or name another with {option}.")
    return [str(Path(program).absolute()), *command[1:]]


def _address(output: str) -> str | None:
    return "".join(filter(str.isprintable, output.strip().rpartition("\n")[2][:_ADDRESS_CHARACTERS])) or None
