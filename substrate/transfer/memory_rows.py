"""Reading the file of the MCP memory server, whose rows are named entities and the relations between those names.

A relation becomes a `$ref` in a field of its source. That makes a link, and is compared at the next import like any
other field.
"""

import hashlib
import re
import sqlite3
import unicodedata
from collections.abc import Iterator
from contextlib import closing
from typing import Any, TextIO

from substrate.errors import Invalid, SubstrateError, Unavailable
from substrate.model import jsontext, names
from substrate.transfer import json_rows
from substrate.transfer.report import Report
from substrate.transfer.rows import Options, Row

_UNKNOWN_TYPE = "entity"
_RELATION_MEMBERS = ("from", "relationType", "to")


def read(file: TextIO, options: Options, report: Report) -> Iterator[Row]:
    try:
        with closing(sqlite3.connect("")) as database:  # A relation may come first, so the rows wait on disk.
            graph = _Graph(database, options, report)
            for line, value in json_rows.values(file, report):
                try:
                    graph.add(line, value)
                except SubstrateError as error:
                    report.refused.add(line, error)
            yield from graph.rows()
    except sqlite3.OperationalError as error:
        raise Unavailable(f"The rows cannot be held for checking: {error}. Make room in TMPDIR.") from None


class _Graph:
    def __init__(self, database: sqlite3.Connection, options: Options, report: Report) -> None:
        self._execute = database.execute
        self._type = options.type
        self._report = report
        self._execute("CREATE TABLE entities (name TEXT PRIMARY KEY, line INTEGER, entity TEXT, fields BLOB)")
        self._execute(
            "CREATE TABLE relations (source TEXT, relation TEXT, target TEXT, line INTEGER, "
            "PRIMARY KEY (source, relation, target))"
        )

    def add(self, line: int, given: Any) -> None:
        kind = given.get("type") if isinstance(given, dict) else None
        if kind == "entity":
            self._add_entity(line, given)
        elif kind == "relation":
            self._add_relation(line, given)
        else:
            raise Invalid('Each row of a memory file has the "type" "entity" or "relation". Mend it, or drop --format.')

    def rows(self) -> Iterator[Row]:
        undeclared = (
            "SELECT name, min(line) FROM (SELECT source AS name, line FROM relations UNION ALL "
            "SELECT target, line FROM relations) WHERE name NOT IN (SELECT name FROM entities) GROUP BY name ORDER BY 2"
        )
        for name, line in self._execute(undeclared):
            entity = self._keep(line, name, _UNKNOWN_TYPE, {"name": name})
            self._report.notes.add(line, f"The file has no entity {name!r:.80}, so {entity} holds only that name.")
        for name, line, entity, encoded in self._execute("SELECT * FROM entities ORDER BY line, rowid"):
            fields = jsontext.decode(encoded)
            yield Row(line, {"entity": entity, "fields": fields | self._references(name, fields)})

    def _add_entity(self, line: int, given: dict[str, Any]) -> None:
        name = _text(given, "name")
        fields = {key: value for key, value in given.items() if key != "type"}
        if earlier := self._execute("SELECT line, fields FROM entities WHERE name = ?", [name]).fetchone():
            if not jsontext.same(jsontext.decode(earlier[1]), fields):
                raise Invalid(f"{name!r:.80} is also on line {earlier[0]}, with other content. Keep one row.")
            return
        self._keep(line, name, _type_name(given.get("entityType")), fields)

    def _add_relation(self, line: int, given: dict[str, Any]) -> None:
        source, relation, target = (_text(given, key) for key in _RELATION_MEMBERS)
        names.label(relation, "A relationType")
        self._execute("INSERT OR IGNORE INTO relations VALUES (?, ?, ?, ?)", [source, relation, target, line])
        if extra := given.keys() - {"type", *_RELATION_MEMBERS}:
            self._report.notes.add(line, f"A link has no fields, so this leaves out {', '.join(sorted(extra)):.80}.")

    def _keep(self, line: int, name: str, type: str, fields: dict[str, Any]) -> str:
        type = self._type or type
        try:
            entity = names.entity_name(f"{type}/{name}")
        except Invalid:
            # The digest keeps apart the names that differ only in what is left out.
            readable = re.sub(r"\W+", "-", name)[:100].strip("-")
            entity = f"{type}/{readable}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
            self._report.notes.add(line, f"{name!r:.80} cannot be an id, so it is imported as {entity}.")
        self._execute("INSERT INTO entities VALUES (?, ?, ?, ?)", [name, line, entity, jsontext.encode(fields)])
        return entity

    def _references(self, name: str, own_fields: dict[str, Any]) -> dict[str, list[dict[str, str]]]:
        references: dict[str, list[dict[str, str]]] = {}
        statement = (
            "SELECT relation, entity, relations.line FROM relations JOIN entities ON name = target WHERE source = ? "
            "ORDER BY relation, entity"
        )
        for relation, target, line in self._execute(statement, [name]):
            if relation in own_fields:
                self._report.refused.add(line, f"{name!r:.80} has a field {relation!r:.80}. Rename the relationType.")
            else:
                references.setdefault(relation, []).append({"$ref": target})
        return references


def _text(given: dict[str, Any], key: str) -> str:
    if not isinstance(text := given.get(key), str) or not text:
        raise Invalid(f"The {given['type']} needs text as its {key!r}. Fill it in, or remove the row.")
    jsontext.check(text, key, 1)
    return text


def _type_name(given: Any) -> str:
    """`Software Project` is `software_project`."""
    plain = unicodedata.normalize("NFKD", given).encode("ascii", "ignore").decode() if isinstance(given, str) else ""
    name = "_".join(re.findall("[a-z0-9]+", plain.lower()))
    return (name if name[:1].isalpha() else f"{_UNKNOWN_TYPE}_{name}")[: names.MAX_TYPE].rstrip("_")
