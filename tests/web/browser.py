"""Headless Chromium, and a loopback server for the files that a test puts under one directory."""

import base64
import functools
import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

from edge_export.tfjs import npm
from edge_export.tfjs.shards import read_metadata
from support import to_storage

BACKENDS = ("wasm", "webgl", "webgpu", "cpu")
WEB_TEST_DIRECTORY = Path(__file__).parent


def find_node_modules():
    return npm.require_modules([*npm.TFJS, "playwright-core"], WEB_TEST_DIRECTORY)


@contextmanager
def run_server(server):
    threading.Thread(target=server.serve_forever, args=(0.02,)).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class _QuietHandler(SimpleHTTPRequestHandler):
    def end_headers(self):
        # Shards are named by their contents. Uncached, more than six would stall tf.loadGraphModel on HTTP/1.
        if not self.path.startswith("/npm/") and not self.path.endswith(".bin"):
            self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, *args):
        pass


class Browser:
    def __init__(self, node, root, port):
        self._node, self.root, self._port = node, root, port
        self._url = None

    def call(self, method, *args):
        print(json.dumps([method, *args]), file=self._node.stdin, flush=True)
        reply = json.loads(self._node.stdout.readline())
        if "error" in reply:
            self._url = None  # a wasm trap or a lost device would affect the next model
            raise RuntimeError(reply["error"])
        return reply.get("value")

    def get_url(self, path):
        return f"http://127.0.0.1:{self._port}/{path.relative_to(self.root).as_posix()}"

    def open(self, url, width=920, height=480):
        self.call("open", url, {"width": width, "height": height})
        self._url = url

    def evaluate(self, expression):
        return self.call("evaluate", expression)

    def evaluate_with_tfjs(self, expression):
        """Evaluate an expression on a page that has TF.js and all its backends."""
        return self._evaluate_on_page("backends.html", expression)

    def _evaluate_on_page(self, page_name, expression):
        if self._url != (url := self.get_url(self.root / page_name)):
            self.open(url)
        return self.evaluate(expression)

    def run(self, directory, backend, leaves, cpu_forward=False):
        """Return the flat results of a TF.js model under `root`, in storage dtypes."""
        ports = zip(read_metadata(directory)["inputs"], leaves, strict=True)
        inputs = [_encode_input(port["name"], to_storage(leaf, port["carrier"])) for port, leaf in ports]
        request = {"url": self.get_url(directory), "backend": backend, "cpuForward": cpu_forward, "inputs": inputs}
        return list(map(_decode_output, self.evaluate_with_tfjs(f"runModel({json.dumps(request)})")))

    def run_tflite(self, path, arrays):
        """Return the outputs of a .tflite file under `root` in LiteRT.js. Its ports are named in0, out0 and so on."""
        arrays = [to_storage(x, np.float32 if x.dtype.kind in "fc" else np.int32) for x in arrays]
        request = {"url": self.get_url(path), "inputs": [_encode_input(f"in{i}", x) for i, x in enumerate(arrays)]}
        outputs = self._evaluate_on_page("litert.html", f"runModel({json.dumps(request)})")
        return [_decode_output(outputs[f"out{i}"]) for i in range(len(outputs))]


def _encode_input(name, x):
    return {"name": name, "data": base64.b64encode(x.tobytes()).decode(), "dtype": x.dtype.name, "shape": x.shape}


def _decode_output(output):
    return np.frombuffer(base64.b64decode(output["data"]), output["dtype"]).reshape(output["shape"])


@contextmanager
def launch_browser(root):
    executable = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert executable, "Install Chromium, or set CHROMIUM to its path."
    (root / "npm").symlink_to(find_node_modules())
    for page_name in ("backends.html", "litert.html"):
        shutil.copy(WEB_TEST_DIRECTORY / page_name, root)
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_QuietHandler, directory=root))
    command, environment = (
        ["node", WEB_TEST_DIRECTORY / "chromium.cjs", executable],
        {**os.environ, "NODE_PATH": str(find_node_modules())},
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with run_server(server), subprocess.Popen(command, env=environment, **pipes) as node:
        yield Browser(node, root, server.server_port)
