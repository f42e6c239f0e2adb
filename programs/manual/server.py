"""An HTTP server that keeps every page it renders. A thread of its own keeps it busy."""

import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer

pages: dict[str, bytes] = {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        pages[self.path] = self.path.encode().ljust(256 << 10)
        self.send_response_only(204)
        self.end_headers()


server = HTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for number in range(1000):
    connection = HTTPConnection("127.0.0.1", server.server_port)
    connection.request("GET", f"/{number}")
    connection.getresponse().close()
    time.sleep(0.04)
