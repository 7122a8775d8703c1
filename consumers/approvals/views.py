"""What an approver reads. Stored text stays text, and a character that would be invisible is spelled out."""

import base64
import hashlib
import html
import json

from starlette.responses import HTMLResponse

from consumers.approvals.links import Link, Step

REASON_CHARACTERS = 175  # with the recipient, it fits the 300 that a decision keeps

_STYLE = (
    ":root{color-scheme:light dark}"
    "body{font:1rem/1.5 system-ui,sans-serif;max-width:44rem;margin:2rem auto;padding:0 1rem;overflow-wrap:anywhere}"
    "dl{display:grid;grid-template-columns:max-content 1fr;gap:.25rem 1rem}dt{font-weight:600}dd{margin:0}"
    "pre{white-space:pre-wrap;border:1px solid #888;border-radius:.4rem;padding:1rem}"
    "form{margin:1.5rem 0}button,input{font:inherit;padding:.5rem 1rem}"
    "input{display:block;box-sizing:border-box;width:100%;margin:.25rem 0 .75rem}"
)
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "content-security-policy": (
        f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; form-action 'self'; "
        "frame-ancestors 'none'; base-uri 'none'"
    ),
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "x-robots-tag": "noindex, nofollow",
    "allow": "GET, HEAD, POST",
    "connection": "close",  # idle connections would count against the listener's limit
}
# Two forms, so that Enter in the reason cannot press Approve.
_FORMS = f"""
<form method="post"><button name="decision" value="approve">Approve</button></form>
<form method="post"><label>Or reject it, with a reason that the agent will read
<input name="reason" maxlength="{REASON_CHARACTERS}" required autocomplete="off"></label>
<button name="decision" value="reject">Reject</button></form>"""


def visible(value: object) -> str:
    """The text on one line, with controls, changes of direction and zero-width characters as escapes."""
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in str(value))


def facts(step: Step) -> dict[str, str]:
    named = {name.capitalize(): visible(step.fields.get(name)) for name in ("run", "step", "tool")}
    return {**named, "Expires": f"{step.expires_at:%Y-%m-%d %H:%M:%S} UTC"}


def question(link: Link) -> HTMLResponse:
    step = link.step
    shown = {**facts(step), "Sent to": link.to, "Inputs hash": step.fields.get("inputs_hash")}
    rows = "".join(f"<dt>{name}</dt><dd>{_text(value)}</dd>" for name, value in shown.items())
    request = "\n".join(map(_text, json.dumps(step.request, indent=2, ensure_ascii=False).split("\n")))
    body = f"<p>{_text(step.fields.get('goal'))}</p><dl>{rows}</dl><h2>The exact request</h2><pre>{request}</pre>"
    return _page(200, "Approve this step?", body + _FORMS)


def notice(status: int, title: str, text: str) -> HTMLResponse:
    return _page(status, title, f"<p>{_text(text)}</p>")


def _page(status: int, title: str, body: str) -> HTMLResponse:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">'
    start = f'<!doctype html><html lang="en">{head}<title>{title}</title><style>{_STYLE}</style>'
    return HTMLResponse(f"{start}<main><h1>{title}</h1>{body}</main></html>", status, _HEADERS)


def _text(value: object) -> str:
    return html.escape(visible(value))
