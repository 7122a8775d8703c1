"""A recording as text: one JSON value a line, keys in their order, and placeholders for what differs between plays."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path

FOLDER = Path(__file__).with_name("golden")

_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{3}|\.\d{6})?(Z|\+00:00)")
_SHOWN_SECONDS = re.compile(r"^(active +)[\d,.]+")
_SHOWN_UPDATE = re.compile(r"^(updated +).+")


def read(name):
    return json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))


def as_text(sections):
    def section(name, lines):
        body = ",".join(f"\n{json.dumps(line, ensure_ascii=False, separators=(',', ':'))}" for line in lines)
        return f'"{name}": [{body}\n]'

    return "{\n" + ",\n".join(section(*each) for each in sections.items()) + "\n}\n"


def without_repeated_tools(requests):
    """Tools that are the same text as those of the request before are given once."""
    before = [None, *(json.dumps(request.get("tools")) for request in requests)]
    return [
        {**request, "tools": "<as before>"} if "tools" in request and json.dumps(request["tools"]) == tools else request
        for request, tools in zip(requests, before, strict=False)
    ]


class Placeholders:
    """Equal values get one number. A random value is replaced only if it has the form that the release gave it."""

    def __init__(self, log, ids, origins, folder):
        self._names = {str(folder): "<folder>"}
        self._deadlines = {}
        self._number("observation", ids, ".+")
        self._number("origin", origins, ".+")
        self._number("lease", [line["fields"].get("lease") for line in log], "[0-9a-f]{12}(-450)?")  # and length
        self._number("nonce", [line["body"]["nonce"] for line in log if line["kind"] == "started"], "[0-9a-f]{16}")
        steps = [line["fields"]["step"] for line in log if line["kind"] == "opened"]
        self._number("step", [step.partition("-")[2] for step in steps], "[0-9a-f]{8}")
        # The longest come first, since one id may be the start of another.
        self._named = re.compile("|".join(map(re.escape, sorted(self._names, key=len, reverse=True))))

    def put_in(self, value, key=None, parent=None):
        if isinstance(value, dict):
            return {name: self.put_in(each, name, key) for name, each in value.items()}
        if isinstance(value, list):
            return [self.put_in(each) for each in value]
        if (parent, key) == ("fields", "active_seconds") and isinstance(value, float) and value == round(value, 3):
            return "<seconds>"
        if not isinstance(value, str):
            return value
        value = self._named.sub(lambda match: self._names[match[0]], value)
        if key == "stdout":
            value = _SHOWN_UPDATE.sub(r"\1<time>", _SHOWN_SECONDS.sub(r"\1<seconds>", value))
        return _TIME.sub(lambda match: self._time(match, numbered=key != "lease_expires_at"), value)

    def _number(self, name, values, form):
        found = dict.fromkeys(each for each in values if each and re.fullmatch(form, each))
        self._names |= {each: f"<{name}{number}>" for number, each in enumerate(found, 1)}

    def _time(self, match, *, numbered):
        """It keeps the way of writing, and a deadline's distance. Leases have no number: two may end together."""
        form = f"{'ms' if len(match[1] or '') == 4 else 'iso'} {match[2]}"
        if not numbered:
            return f"<time {form}>"
        moment = datetime.fromisoformat(match[0])
        number = self._deadlines.setdefault(moment, len(self._deadlines) + 1)
        return f"<time{number} in {round((moment - datetime.now(UTC)).total_seconds() / 3600)}h {form}>"


def filled_in(value, origin):
    """A stored value again, with something real wherever the harness reads more from a placeholder than its text."""
    if isinstance(value, dict):
        return {name: filled_in(each, origin) for name, each in value.items()}
    if isinstance(value, list):
        return [filled_in(each, origin) for each in value]
    if isinstance(value, str) and (match := re.fullmatch(r"<(origin|seconds|time)[^<>]*>", value)):
        return {"origin": origin, "seconds": 0.5, "time": "2100-01-01T00:00:00.000Z"}[match[1]]
    return value
