"""An operation and its arguments as an HTTP request. `http/inputs.py` reads what is written here."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, fields
from datetime import datetime
from typing import Any
from urllib.parse import quote

from substrate.client.link import Request
from substrate.errors import NotFound
from substrate.model import jsontext
from substrate.model.arguments import SubscriptionId
from substrate.model.inputs import Input
from substrate.model.subscriptions import NewSubscription
from substrate.operations import Operation


def build(operation: Operation[Any, Any], arguments: Any) -> Request:
    _check_sendable(arguments)
    path = operation.path
    for name, placeholder in operation.path_names.items():
        path = path.replace(placeholder, _in_path(name, getattr(arguments, name)))
    request = Request(operation.method, path, resend=not operation.if_unanswered)
    if isinstance(arguments, Input):
        request.body = jsontext.encode(arguments)
    elif operation.takes_body:
        members = {name: value for name, value in asdict(arguments).items() if name not in operation.path_names}
        request.body = jsontext.encode(members)
    else:
        request.query = query(arguments, operation.path_names)
    if operation.heavy:
        request.reply_seconds = None
        request.quick = False
    return request


def query(arguments: Any, in_path: Collection[str] = ()) -> dict[str, Any]:
    """What is not set is left out, so a server that predates a parameter still serves those who do not use it."""
    given = {}
    for field in fields(arguments):
        value = getattr(arguments, field.name)
        off_by_default = field.default in (False, 0)
        is_set = bool(value) if off_by_default else value not in (None, ())
        if is_set and field.name not in in_path:
            given["type" if field.name == "types" else field.name] = _in_query(value)
    return given


def _in_query(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    return jsontext.encode(dict(value)).decode() if isinstance(value, Mapping) else value


def _in_path(name: str, text: str) -> str:
    if name == "entity":
        return quote(text)
    return quote(text, safe="").replace(".", "%2E")  # or else . and .. would be read as steps in the path


def _check_sendable(arguments: Any) -> None:
    if isinstance(arguments, SubscriptionId) and "/" in arguments.id:  # it would name another route
        raise NotFound(f"There is no subscription {arguments.id!r:.80}. List the subscriptions to see their ids.")
    if isinstance(arguments, NewSubscription):  # its scope is not checked yet, and may hold a lone surrogate
        jsontext.check(dict(arguments), "subscription", 2)
