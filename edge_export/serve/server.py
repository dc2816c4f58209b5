"""The HTTP server. It serves a fixed table of routes, and never derives a file name from a request."""

import json
import webbrowser
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath

from edge_export.serve.routes import Content, build_routes

_HOST_NAMES = ("127.0.0.1", "localhost")
_MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".json": "application/json",
    ".wasm": "application/wasm",
}
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    # TF.js and Emscripten both compile code from strings.
    "Content-Security-Policy": "default-src 'self' 'unsafe-eval'; img-src data:; frame-ancestors 'none'",
}


class Server(ThreadingHTTPServer):
    """Serves one model on the loopback address. Port 0 selects a free port."""

    def __init__(self, model: Path, port: int) -> None:
        self.model = model
        self.routes = build_routes(model)
        if not 0 <= port < 1 << 16:
            raise ValueError(f"port is {port}, and must be between 0 and 65535.")
        try:
            super().__init__((_HOST_NAMES[0], port), _RequestHandler)
        except OSError as error:
            raise OSError(f"Cannot listen on port {port}: {error.strerror}. Choose another port.") from error
        self.url = f"http://{_HOST_NAMES[0]}:{self.server_port}/"

    def serve_page(self, open_browser: bool) -> None:
        """Serve until interrupted."""
        with self, suppress(KeyboardInterrupt):
            print(f"Serving at {self.url} (Ctrl+C to stop)", flush=True)
            if open_browser:
                webbrowser.open(self.url)
            self.serve_forever()


class _RequestHandler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        # Prevent DNS rebinding: another site can resolve its host name to this address, and then sends that name.
        if self.headers.get("Host", "").lower().partition(":")[0] not in _HOST_NAMES:
            return self.send_error(HTTPStatus.FORBIDDEN)
        name = self.path.partition("?")[0].removeprefix("/") or "index.html"
        if name == "description.json":
            try:
                self.server.routes = build_routes(self.server.model)  # A reload shows a new export.
            except (OSError, ValueError) as error:
                return self._send_content(name, json.dumps({"error": str(error)}).encode())
        if name not in self.server.routes:
            return self.send_error(HTTPStatus.NOT_FOUND)
        self._send_content(name, self.server.routes[name])

    def _send_content(self, name: str, content: Content) -> None:
        try:
            body = content.read_bytes() if isinstance(content, Path) else content
        except OSError:
            return self.send_error(HTTPStatus.NOT_FOUND)
        self.send_response(HTTPStatus.OK)
        media_type = _MEDIA_TYPES.get(PurePosixPath(name).suffix, "application/octet-stream")
        for header, value in {**_HEADERS, "Content-Type": media_type, "Content-Length": str(len(body))}.items():
            self.send_header(header, value)
        with suppress(ConnectionError):  # The page was closed.
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
