"""A copy as GitHub issues, one for each entity.

An issue's first line says which entity it stands for, so creating it and recording it are one request. Whenever a
creation's outcome may be unknown (at the start, or after a lost answer), the issues are listed before another is made.
"""

import asyncio
import hashlib
import re
import time
from dataclasses import dataclass, field
from typing import Any

from consumers.kit.retries import NotAccepted
from consumers.mirror import markdown
from consumers.mirror.github_api import Api, content
from substrate import Invalid, Snapshot

# GitHub ends a request after 10 s. One that is still under way would be missing from the list.
SETTLE_SECONDS = 12.0
_BODY_CHARACTERS = 65_000
_MARK = re.compile(r"<!-- substrate mirror [0-9a-f]{32} -->")
_REPOSITORY = re.compile(r"[\w-]+/(?!\.\.?$)[\w.-]+", re.ASCII)


@dataclass
class _Copy:
    digest: bytes
    numbers: list[int] = field(default_factory=list)  # more than one only if two mirrors ran at once


class Issues:
    def __init__(self, api: Api, repository: str) -> None:
        if not _REPOSITORY.fullmatch(repository):
            raise Invalid(f"{repository!r:.80} is not a repository. Write it as owner/name.")
        self._api, self._path = api, f"/repos/{repository}/issues"
        self._forget()

    async def put(self, snapshot: Snapshot, *, restored: bool) -> None:
        mark, copies = _mark(snapshot.entity), await self._known()
        issue = {"title": markdown.title(snapshot), "body": f"{mark}\n\n{markdown.page(snapshot, _BODY_CHARACTERS)}"}
        if (copy := copies.get(mark)) is None:
            created = await self._write("POST", self._path, issue)
            copies[mark] = _Copy(_digest(issue), [created["number"]])
        elif restored or copy.digest != _digest(issue):
            await self._edit(copy, {**issue, "state": "open"} if restored else issue)
            copy.digest = _digest(issue)

    async def remove(self, entity: str, *, erased: bool) -> None:
        if copy := (await self._known()).get(mark := _mark(entity)):
            await self._edit(copy, {"state": "closed", **({"title": "Erased", "body": mark} if erased else {})})

    async def _edit(self, copy: _Copy, change: dict[str, str]) -> None:
        for number in copy.numbers:
            await self._write("PATCH", f"{self._path}/{number}", change)

    async def _write(self, method: str, path: str, body: dict[str, str]) -> Any:
        try:
            response = await self._api.request(method, path, body)
        except BaseException:
            self._forget()
            raise
        if method == "PATCH" and response.status_code in (301, 404, 410):
            self._forget()
            raise NotAccepted(f"{path} was deleted or moved, or the token may not edit it.")
        if response.status_code in (400, 413, 422):
            # Without GitHub's words, which may quote the text: a parked event's error cannot be erased with it.
            raise NotAccepted(f"GitHub refused the issue with {response.status_code}.")
        return content(response, dict)

    def _forget(self) -> None:
        self._copies: dict[str, _Copy] | None = None
        self._settled = time.monotonic() + SETTLE_SECONDS

    async def _known(self) -> dict[str, _Copy]:
        if self._copies is None:
            login = await self._login()
            await asyncio.sleep(max(0, self._settled - time.monotonic()))
            copies: dict[str, _Copy] = {}
            async for issue in self._api.items(f"{self._path}?state=all&sort=created&direction=asc&per_page=100"):
                # Anyone can paste a mark into an issue of their own.
                author = issue.get("user") or {}
                ours = author.get("login") == login if login else author.get("type") == "Bot"
                if ours and "pull_request" not in issue and (mark := _MARK.match(issue.get("body") or "")):
                    copies.setdefault(mark[0], _Copy(_digest(issue))).numbers.append(issue["number"])
            self._copies = copies
        return self._copies

    async def _login(self) -> str | None:
        """None for an app's token, as in GitHub Actions, which may not ask who it is."""
        response = await self._api.request("GET", "/user")
        return None if response.status_code == 403 else str(content(response, dict).get("login"))


def _mark(entity: str) -> str:
    return f"<!-- substrate mirror {hashlib.sha256(entity.encode()).hexdigest()[:32]} -->"


def _digest(issue: dict[str, Any]) -> bytes:
    return hashlib.sha256(f"{issue['title']}\n{issue['body']}".encode(errors="replace")).digest()
