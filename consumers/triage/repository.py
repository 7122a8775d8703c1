"""What triage does with git. Each step is safe to repeat, and runs nothing that was written in a worktree.

Git is always pointed at the operator's repository, never at a worktree's `.git`, with hooks and filters turned off.
"""

import asyncio
import contextlib
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from consumers.triage.commands import CommandFailed, output_of
from substrate import Invalid

_INERT = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "submodule.recurse=false", "gc.auto=0")
_ELSEWHERE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_LITTER = ("__pycache__", ".pytest_cache", ".substrate-draft-*")
_SUBMODULE_MODE = "160000"


@dataclass(frozen=True)
class Repository:
    folder: Path
    git_dir: Path
    base: str
    remote: str | None

    @classmethod
    async def open(cls, folder: Path, base: str | None, remote: str | None) -> Self:
        try:
            git_dir = await _git(folder, "rev-parse", "--path-format=absolute", "--git-common-dir")
        except CommandFailed as error:
            raise Invalid(f"{folder} cannot be used as a git repository. Check --repo. {error}") from None
        try:
            base = base or await _git(folder, "symbolic-ref", "--short", "HEAD")
            await _git(folder, "show-ref", "--verify", f"refs/heads/{base}")
        except CommandFailed:
            raise Invalid(
                f"{folder} has no branch {base or 'checked out'} with a commit. Name one with --base."
            ) from None
        remotes = (await _git(folder, "remote")).split()
        if remote is None and remotes:
            remote = remotes[0] if len(remotes) == 1 else "origin"
        if remote is not None and remote not in remotes:
            raise Invalid(f"{folder} has no remote named {remote}. Name one with --remote.")
        return cls(folder, Path(git_dir), base, remote)

    async def tip(self) -> str:
        return await _git(self.folder, "rev-parse", "--verify", f"refs/heads/{self.base}")

    async def make_worktree(self, path: Path, commit: str) -> None:
        """A fresh checkout, in place of whatever an interrupted attempt left."""
        await self.remove_worktree(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        adding = ("worktree", "add", "--force", "--force", "--detach", "--", str(path), commit)
        await _git(self.folder, *await self._no_filters(), *adding)

    async def remove_worktree(self, path: Path) -> None:
        await asyncio.to_thread(shutil.rmtree, path, ignore_errors=True)
        with contextlib.suppress(CommandFailed):  # git may never have heard of it
            await _git(self.folder, "worktree", "remove", "--force", "--force", "--", str(path))

    async def commit(self, worktree: Path, parent: str, message: str) -> str | None:
        """A commit of the worktree's files, on no branch yet. None if they equal the parent's."""
        options = [*await self._no_filters(), f"--git-dir={self.git_dir}", f"--work-tree={worktree}"]
        with tempfile.TemporaryDirectory() as scratch:

            async def git(*arguments: str, given: bytes = b"") -> str:
                return await _git(worktree, *options, *arguments, given=given, GIT_INDEX_FILE=f"{scratch}/index")

            await git("read-tree", parent)
            # Not `git add`, which enters nested repositories and obeys their configuration.
            tracked = (await git("ls-files", "-z", "--stage")).split("\0")
            new = await git("ls-files", "-z", "--others", "--exclude-standard", *(f"--exclude={x}" for x in _LITTER))
            paths = [line.partition("\t")[2] for line in tracked if not line.startswith(_SUBMODULE_MODE)]
            listing = "".join(f"{path}\0" for path in paths + new.split("\0") if path and not path.endswith("/"))
            await git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=os.fsencode(listing))
            tree = await git("write-tree")
        if tree == await _git(self.folder, "rev-parse", f"{parent}^{{tree}}"):
            return None
        return await _git(self.folder, *await self._author(), "commit-tree", tree, "-p", parent, given=message.encode())

    async def make_branch(self, branch: str, commit: str) -> None:
        """It never moves a branch that exists."""
        if await _git(self.folder, "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}") != commit:
            await _git(self.folder, "update-ref", f"refs/heads/{branch}", commit, "")

    async def push(self, branch: str, commit: str) -> None:
        if self.remote is not None:
            await _git(self.folder, "push", "--no-follow-tags", "--", self.remote, f"{commit}:refs/heads/{branch}")

    async def push_addresses(self) -> list[str]:
        """Where `push` goes: as git resolves it, and then as it is written, before any `insteadOf` applies."""
        if self.remote is None:
            return []
        resolved = await _git(self.folder, "remote", "get-url", "--push", "--", self.remote)
        written = await _git(self.folder, "config", "--default=", "--get", f"remote.{self.remote}.pushurl")
        written = written or await _git(self.folder, "config", "--default=", "--get", f"remote.{self.remote}.url")
        return [resolved, written]

    async def _no_filters(self) -> list[str]:
        """A worktree's `.gitattributes` chooses filters, and a filter may be a script in the worktree."""
        keys = (await _git(self.folder, "config", "--list", "--name-only", "-z")).split("\0")
        filters = {key.rpartition(".")[0] for key in keys if key.startswith("filter.")}
        settings = ("clean=", "smudge=", "process=", "required=false")
        return [part for name in sorted(filters) for setting in settings for part in ("-c", f"{name}.{setting}")]

    async def _author(self) -> list[str]:
        try:
            await _git(self.folder, "-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT")
        except CommandFailed:
            return ["-c", "user.name=Substrate triage", "-c", "user.email=triage@substrate.invalid"]
        return []


async def _git(folder: Path, *arguments: str, given: bytes = b"", **more: str) -> str:
    env = {name: value for name, value in os.environ.items() if name not in _ELSEWHERE}
    command = ["git", *(part for setting in _INERT for part in ("-c", setting)), *arguments]
    return await output_of(command, folder, given=given, env={**env, "GIT_TERMINAL_PROMPT": "0", **more})
