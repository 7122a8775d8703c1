"""A webhook receiver that checks each signature with the standardwebhooks library, and prints each event.

It subscribes itself to the whole log of the store that SUBSTRATE_STORE names, and unsubscribes when it is stopped.
`substrate serve` does the sending, and tries each event once: to catch up after an outage, use `consumers.Consumer`.
"""

import json
import signal
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

from substrate import SubstrateError, connect_sync

MAX_BYTES = 2**20


class Receiver(BaseHTTPRequestHandler):
    timeout = 15

    def do_POST(self):
        length = self.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > MAX_BYTES:
            self.send_error(413, f"Send a Content-Length of at most {MAX_BYTES}")
            return
        try:
            # The signature covers the exact bytes, so they are verified before they are parsed.
            event = self.server.verifier.verify(self.rfile.read(int(length)), dict(self.headers))
        except WebhookVerificationError:
            self.send_error(401, "The signature does not match")
            return
        print(json.dumps(event, separators=(",", ":")), flush=True)
        self.send_response(204)
        self.end_headers()

    def log_request(self, code="-", size="-"):
        pass


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with HTTPServer(("127.0.0.1", 0), Receiver) as server, connect_sync() as store:
        subscription = store.subscribe(f"http://127.0.0.1:{server.server_port}/", after=0)
        try:
            server.verifier = Webhook(subscription.secret)
            print(f"Receiving at {subscription.url} as subscription {subscription.id}.", file=sys.stderr)
            server.serve_forever()
        finally:
            store.unsubscribe(subscription.id)


if __name__ == "__main__":
    try:
        with suppress(KeyboardInterrupt):
            main()
    except SubstrateError as error:
        sys.exit(str(error))
