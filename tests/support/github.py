"""A stand-in for GitHub's issues API on loopback, with its documented paging, limits and refusals."""

import json
import math
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

TOKEN = "a-dummy-github-token"
REPOSITORY = "acme/shop"
ISSUES = f"/repos/{REPOSITORY}/issues"
MIRROR = {"login": "mirror", "type": "User"}


class GitHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = self.link_base = f"http://127.0.0.1:{self.server_port}"
        self.user = MIRROR
        self.issues, self.requests, self.too_early = {}, [], []
        self.refusals = []  # for the next requests: "primary", "secondary", "unnamed", a status, or None for none
        self.before_creating = self.after_creating = lambda: True  # False from the second drops the answer
        self.limited_until = self.last_number = 0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def add(self, title, body, user, **more):
        self.last_number += 1
        issue = {"number": self.last_number, "title": title, "body": body, "state": "open", "user": user, **more}
        self.issues[self.last_number] = issue
        return issue

    def writes(self):
        return [request for request in self.requests if request[0] != "GET"]

    def handle_error(self, request, address):
        pass  # a client that was killed


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, body, headers=()):
        content = json.dumps({"message": body} if isinstance(body, str) else body).encode()
        self.send_response(status)
        for name, value in {"content-length": len(content), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def answer(self):
        hub, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        hub.requests.append((self.command, url.path, time.monotonic()))
        if time.time() < hub.limited_until:
            hub.too_early.append(self.path)
            return self.reply(429, "You have exceeded a secondary rate limit.")
        if self.headers.get("authorization") != f"Bearer {TOKEN}":
            return self.reply(401, "Bad credentials")
        if hub.refusals and (refusal := hub.refusals.pop(0)):
            return self.refuse(refusal)
        if len(body.get("title", "")) > 256 or len(body.get("body", "")) > 65_536 or body.get("title") == "":
            return self.reply(422, "Validation Failed")
        if url.path == "/user":
            app = hub.user["type"] == "Bot"
            return self.reply(403, "Resource not accessible by integration") if app else self.reply(200, hub.user)
        if self.command == "GET" and url.path in (ISSUES, "/repositories/1/issues"):
            return self.list(dict(parse_qsl(url.query)))
        if self.command == "POST" and url.path == ISSUES:
            hub.before_creating()
            issue = hub.add(body["title"], body["body"], hub.user)
            return self.reply(201, issue) if hub.after_creating() else None
        if self.command == "PATCH" and url.path.startswith(f"{ISSUES}/"):
            if (issue := hub.issues.get(int(url.path.rpartition("/")[2]))) is None:
                return self.reply(410, "This issue was deleted")
            issue.update(body)
            return self.reply(200, issue)
        return self.reply(404, "Not Found")

    do_GET = do_POST = do_PATCH = answer

    def refuse(self, refusal):
        hub = self.server
        if refusal == "primary":
            hub.limited_until = reset = math.ceil(time.time() + 0.3)
            return self.reply(403, "API rate limit exceeded", {"x-ratelimit-remaining": 0, "x-ratelimit-reset": reset})
        if refusal in ("secondary", "unnamed"):
            hub.limited_until = time.time() + (1 if refusal == "secondary" else 0.3)
            headers = {"x-ratelimit-remaining": 4000, **({"retry-after": 1} if refusal == "secondary" else {})}
            return self.reply(403, "You have exceeded a secondary rate limit.", headers)
        return self.reply(refusal, "Refused")

    def list(self, query):
        state, size, page = query.get("state", "open"), min(int(query.get("per_page", 30)), 100), query.get("page", 1)
        issues = [issue for issue in self.server.issues.values() if state in ("all", issue["state"])]
        issues, end = issues if query.get("direction") == "asc" else issues[::-1], int(page) * size
        following = f"{self.server.link_base}/repositories/1/issues?{urlencode({**query, 'page': int(page) + 1})}"
        self.reply(200, issues[end - size : end], {"link": f'<{following}>; rel="next"'} if end < len(issues) else {})
