"""Names and texts made from a bug. Whatever a reporter wrote, a name is safe as a path, a branch and an argument."""

import hashlib
import json
import re

from substrate import Snapshot

RUN_PREFIX = "triage-"
_REPORT_CHARACTERS = 20_000


def name_of(origin: str, bug: str) -> str:
    """Readable where the id is. The digest keeps apart ids that read alike, and the bugs of different stores."""
    words = "-".join(re.findall("[a-z0-9]+", bug.lower()))[:48].rstrip("-")
    return f"{words}-{hashlib.sha256(f'{origin} {bug}'.encode()).hexdigest()[:12]}"


def report_of(bug: Snapshot) -> str:
    text = json.dumps({"bug": bug.entity, "fields": bug.fields}, ensure_ascii=False, indent=2)
    return text if len(text) <= _REPORT_CHARACTERS else text[:_REPORT_CHARACTERS] + "\n[The rest is left out.]"


def title_of(name: str) -> str:
    return f"Fix {name.rpartition('-')[0].replace('-', ' ', 1)}"


def commit_message(name: str) -> str:
    return f"{title_of(name)}\n\nWritten by an agent. To see what was checked: substrate run audit {RUN_PREFIX}{name}\n"


def pull_request_body(name: str, report: str) -> str:
    """The report is fenced, so that it mentions nobody, closes nothing and shows no image."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", report))])
    return (
        "An agent wrote this change, and the contract's gates passed. Review it as you would a stranger's.\n\n"
        f"To see what was checked: `substrate run audit {RUN_PREFIX}{name}`\n\n"
        f"The report:\n\n{fence}json\n{report}\n{fence}\n"
    )
