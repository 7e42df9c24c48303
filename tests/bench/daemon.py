"""A running daemon, and a stand-in for its forge."""

import hmac
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from lab import Lab, call, free_port, is_listening, until

SECRET = "hook-secret"


class Forge:
    """Speaks as Gitea. It lists the pull requests that it is given, and takes any comment or commit status."""

    def __init__(self, lab: Lab) -> None:
        self.pulls: list[dict[str, Any]] = []
        self.comments = 0
        forge = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                is_first_page = "page=" not in self.path or re.search(r"[?&]page=1\b", self.path)
                self.reply(forge.pulls if "state=open" in self.path and is_first_page else [])

            def do_POST(self) -> None:
                self.rfile.read(int(self.headers["Content-Length"]))
                forge.comments += self.path.endswith("/comments")
                self.reply([])

            def reply(self, body: object) -> None:
                text = json.dumps(body).encode()
                self.send_response(200)
                self.send_header("Content-Length", str(len(text)))
                self.end_headers()
                self.wfile.write(text)

            def log_message(self, *_: object) -> None:
                pass

        server = lab.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        lab.callback(server.shutdown)
        lab.config["forge"] = {
            "type": "gitea",
            "url": f"http://127.0.0.1:{server.server_port}",
            "repository": "infra/bench",
            "token": "forge-token",
            "user": "trueup",
            "webhookSecret": SECRET,
        }

    def open(self, head: str) -> None:
        number, repository = len(self.pulls) + 1, {"id": 1, "full_name": "infra/bench"}
        own = {"sha": head, "ref": f"topic-{number}", "repo": repository}
        self.pulls.append({"number": number, "head": own, "base": {"ref": "main", "repo": repository}})


class Daemon:
    def __init__(self, lab: Lab, project: str, interval: str) -> None:
        self.lab = lab
        self.origin = lab.make_origin()
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        lab.config["source"]["interval"] = interval
        lab.config |= {"project": project, "listen": f"127.0.0.1:{port}"}
        self.process = Path(f"/proc/{lab.start('daemon', lab.trueup('run')).pid}")
        until("the daemon", lambda: is_listening(port), patience=30)

    def push(self) -> None:
        self.lab.push(self.origin)

    def wake(self) -> None:
        body = b'{"ref": "refs/heads/main"}'
        signature = hmac.new(SECRET.encode(), body, "sha256").hexdigest()
        call("POST", f"{self.url}/webhook", body, {"X-Gitea-Event": "push", "X-Gitea-Signature": signature})

    def passes_in_sync(self) -> int:
        found = re.search(rb'trueup_passes_total\{.*result="in_sync"\} (\d+)', call("GET", f"{self.url}/metrics"))
        return int(found[1]) if found else 0

    def await_passes(self, further: int) -> None:
        goal = self.passes_in_sync() + further
        until(f"{further} passes that end in sync", lambda: self.passes_in_sync() >= goal, pause=0.25)

    def mib(self) -> float:
        return int((self.process / "status").read_text().split("VmRSS:")[1].split()[0]) / 1024

    def descriptors(self) -> int:
        return len(list((self.process / "fd").iterdir()))
