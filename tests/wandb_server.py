"""A stand-in for W&B's server on loopback. It answers what the real client asks, and keeps what it is sent."""

import base64
import gzip
import json
import re
import socket
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "0123456789abcdef" * 2 + "01234567"
ENTITY = "team"


class Refusal(Exception):
    """An HTTP status and a message."""


@dataclass(eq=False)
class Run:
    fields: dict = field(default_factory=dict)  # As `upsertBucket` names them.
    streams: dict = field(default_factory=lambda: defaultdict(dict))  # Each file's lines, by their offset.
    files: dict = field(default_factory=dict)
    artifacts: list = field(default_factory=list)
    ends: list = field(default_factory=list)  # "preempting" and exit codes, as they came.

    def lines(self, name):
        return [line for _, line in sorted(self.streams[name].items())]

    @property
    def name(self):
        return self.fields["displayName"]

    @property
    def history(self):
        return [json.loads(line) for line in self.lines("wandb-history.jsonl")]

    @property
    def summary(self):
        return json.loads(["{}", *self.lines("wandb-summary.json")][-1])

    @property
    def config(self):
        return {key: entry["value"] for key, entry in json.loads(self.fields.get("config", "{}")).items()}

    @property
    def console(self):
        return "\n".join(self.lines("output.log"))

    def column(self, name):
        return [(row["step"], row[name]) for row in self.history if name in row]


class WandbServer:
    """`state` is "up", "hanging" (accepts and never answers), "failing" (503), "refusing" (nothing listens) or
    "revoked" (the key is no longer taken).
    """

    def __init__(self):
        self.runs, self.deleted, self.requests = {}, set(), 0
        self.sweep, self.trials = None, []  # An agent is handed each of `trials`: a run's id and its values.
        self.artifacts, self.lock = {}, threading.RLock()
        self.port, self.state, self.connections = 0, "refusing", set()
        self.become("up")
        self.url = f"http://127.0.0.1:{self.port}"

    def become(self, state):
        was_listening, self.state = self.state != "refusing", state
        if state == "refusing" and was_listening:
            self.http.shutdown()
            self.http.server_close()
        elif state != "refusing" and not was_listening:
            self.http = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
            self.http.wandb, self.port = self, self.http.server_port
            threading.Thread(target=self.http.serve_forever, args=(0.05,), daemon=True).start()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def delete(self, run_id):
        with self.lock:
            del self.runs[run_id]
            self.deleted.add(run_id)

    def answer(self, path, body):
        if path == "/graphql":
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation) +(\w+)", request["query"])[1]
            if not hasattr(self, f"on_{operation}"):
                return {"data": {}}
            return {"data": getattr(self, f"on_{operation}")(request.get("variables") or {})}
        if stream := re.fullmatch(r"/files/[^/]+/[^/]+/([^/]+)/file_stream", path):
            self.stream(self.run(stream[1]), json.loads(body))
        elif upload := re.fullmatch(r"/upload/([^/]+)/(.+)", path):
            owner = self.artifacts[upload[1]]["files"] if upload[1] in self.artifacts else self.run(upload[1]).files
            owner[upload[2]] = body
        return {}

    def run(self, run_id):
        if run_id not in self.runs:
            raise Refusal(404, "run not found")
        return self.runs[run_id]

    def stream(self, run, message):
        for name, chunk in message.get("files", {}).items():
            run.streams[name].update(enumerate(chunk["content"], chunk["offset"]))
        if message.get("preempting"):
            run.ends.append("preempting")
        if message.get("complete"):
            run.ends.append(message["exitcode"])

    # GraphQL operations, by the client's names for them

    def on_Viewer(self, _):
        return {"viewer": {"id": "1", "entity": ENTITY, "username": "me", "flags": "{}", "teams": {"edges": []}}}

    on_GetViewer = on_GetDefaultEntity = on_Viewer

    def on_ServerFeaturesQuery(self, _):
        return {"serverInfo": {"features": []}}

    def on_RunResumeStatus(self, given):
        bucket = None
        if run := self.runs.get(given["name"]):
            bucket = {
                "name": given["name"],
                "displayName": run.fields.get("displayName"),
                "summaryMetrics": json.dumps(run.summary),
                "historyLineCount": len(run.history),
                "historyTail": json.dumps(run.lines("wandb-history.jsonl")[-1:]),
                "logLineCount": len(run.lines("output.log")),
                "eventsLineCount": len(run.lines("wandb-events.jsonl")),
                "eventsTail": "[]",
                "config": run.fields.get("config", "{}"),
                "tags": run.fields.get("tags", []),
                "wandbConfig": '{"t": {}}',
            }
        return {"model": {"name": given["project"], "entity": {"name": ENTITY}, "bucket": bucket}}

    def on_Run(self, given):
        run = {"id": given["name"], "name": given["name"], "state": "finished"}
        return {"project": {"run": run if given["name"] in self.runs else None}}

    def on_UpsertBucket(self, given):
        name = given.get("name") or given["id"]
        if name in self.deleted:
            raise Refusal(409, f"run {name} was previously created and deleted; try a new run id")
        run = self.runs.setdefault(name, Run())
        run.fields |= {key: value for key, value in given.items() if value is not None}
        bucket = {"id": name, "name": name, "displayName": run.fields.get("displayName")}
        bucket |= {"sweepName": run.fields.get("sweep"), "historyLineCount": len(run.history)}
        project = {"name": run.fields["project"], "entity": {"name": ENTITY}}
        return {"upsertBucket": {"bucket": bucket | {"project": project}}}

    def on_CreateRunFiles(self, given):
        files = [{"name": name, "uploadUrl": f"{self.url}/upload/{given['run']}/{name}"} for name in given["files"]]
        return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}

    def on_ArtifactType(self, _):
        return {"project": {"artifact": None}}

    def on_CreateArtifact(self, given):
        name = f"artifact{len(self.artifacts)}"
        self.artifacts[name] = given["input"] | {"files": {}}
        return {"createArtifact": {"artifact": {"id": name, "state": "PENDING", "artifactSequence": {}}}}

    def on_CreateArtifactManifest(self, given):
        name = given.get("artifactID") or given["artifactManifestID"]
        manifest = {"id": name, "file": {"uploadUrl": f"{self.url}/upload/{name}/manifest", "uploadHeaders": []}}
        return {f"{verb}ArtifactManifest": {"artifactManifest": manifest} for verb in ("create", "update")}

    on_UpdateArtifactManifest = on_CreateArtifactManifest

    def on_CreateArtifactFiles(self, given):
        edges = [
            {"node": {"uploadUrl": f"{self.url}/upload/{file['artifactID']}/{file['name']}", "artifact": {"id": "0"}}}
            for file in given["input"]["artifactFiles"]
        ]
        return {"createArtifactFiles": {"files": {"edges": edges}}}

    def on_CommitArtifact(self, given):
        artifact = self.artifacts[given["artifactID"]]
        self.run(artifact["runName"]).artifacts.append(artifact)
        return {"commitArtifact": {"artifact": {"id": given["artifactID"]}}}

    def on_UpsertSweep(self, given):
        self.sweep = given["config"]
        project = {"name": given["projectName"], "entity": {"name": ENTITY}}
        return {"upsertSweep": {"sweep": {"name": "search", "project": project}}}

    def on_SweepWithRuns(self, _):
        return {"project": {"sweep": {"name": "search", "config": self.sweep, "runs": {"edges": []}}}}

    def on_CreateAgent(self, _):
        return {"createAgent": {"agent": {"id": "agent"}}}

    def on_Heartbeat(self, given):
        commands = []
        if self.trials and not json.loads(given["runState"]):
            run_id, values = self.trials.pop(0)
            arguments = {key: {"value": value} for key, value in values.items()}
            commands.append({"type": "run", "run_id": run_id, "program": "inpaintlab", "args": arguments})
        return {"agentHeartbeat": {"commands": json.dumps(commands)}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.server.wandb.connections.add(self.connection)
        with suppress(OSError):
            super().handle()
        self.server.wandb.connections.discard(self.connection)

    def do_POST(self):
        server = self.server.wandb
        server.requests += 1
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if server.state == "hanging":
            self.rfile.read()  # Until either side hangs up.
            return
        try:
            if server.state == "failing":
                raise Refusal(503, "unavailable")
            if server.state == "revoked" or not (self.path.startswith("/upload/") or self._is_logged_in()):
                raise Refusal(401, "user is not logged in")
            with server.lock:
                is_packed = self.headers.get("Content-Encoding") == "gzip"
                status, answer = 200, server.answer(self.path, gzip.decompress(body) if is_packed else body)
        except Refusal as refusal:
            status, answer = refusal.args[0], {"errors": [{"message": refusal.args[1]}]}
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_GET = do_POST

    def _is_logged_in(self):
        return self.headers.get("Authorization") == "Basic " + base64.b64encode(f"api:{KEY}".encode()).decode()

    def log_message(self, *_):
        pass
