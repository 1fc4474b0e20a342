"""An HTTP server on a thread of the test, for the providers, proxies and sites that tests script."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serving(handler, host="127.0.0.1", port=0, *, behind_tls=None, **state):
    """`state` becomes the server's attributes, where the handler finds it. `behind_tls` is the context for HTTPS."""
    with ThreadingHTTPServer((host, port), handler) as server:
        vars(server).update(state, address=f"{host}:{server.server_port}")
        server.handle_error = lambda *_: None  # a client that is killed leaves in the middle of a request
        if behind_tls:
            server.socket = behind_tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
