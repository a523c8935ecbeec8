"""A stand-in for Hugging Face, on loopback."""

import hashlib
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OTHER_COMMIT = "1" * 40


class Hub(BaseHTTPRequestHandler):
    """Serves `files`, and any other with its commit as its content. The main branch has moved on to `OTHER_COMMIT`."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        asked = re.search(r"/resolve/(\w+)/", self.path)
        commit = asked[1].replace("main", OTHER_COMMIT) if asked else ""
        self.send_response(200 if asked else 404)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(self.path.encode()).hexdigest())
        named = re.fullmatch(r"/(.+)/resolve/\w+/(.+)", self.path)
        content = self.server.files.get(named and named.groups(), commit.encode())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


@contextmanager
def serving_hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.files = [], {}
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        server.environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        server.environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        yield server
        server.shutdown()


def python(hub, script, *arguments):
    """Run a script in a new process, since the Hub's client reads its variables when it is imported."""
    command = [sys.executable, "-c", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180, env=hub.environment)
    assert done.returncode == 0, done.stderr
    return done
