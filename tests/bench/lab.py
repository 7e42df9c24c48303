"""A folder, the servers of one part, and commands that are measured there. Everything listens on loopback."""

import json
import os
import socket
import sqlite3
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import yaml

from measure import Cost

PEERS = Path(sys.executable).parent
PROJECT = "bench"
API_KEY = "bench-key"
PDNS_SCHEMA = Path("/usr/share/pdns-backend-sqlite3/schema/schema.sqlite3.sql")

Body = bytes | Iterator[bytes] | None


def require(holds: object, what: str) -> None:
    if not holds:
        raise SystemExit(f"The measurement is void: {what}")


def until(what: str, holds: Callable[[], object], pause: float = 0.05, patience: float = 300) -> None:
    deadline = time.monotonic() + patience
    while not holds():
        require(time.monotonic() < deadline, f"it gave up waiting for {what}")
        time.sleep(pause)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def call(method: str, url: str, body: Body = None, headers: dict[str, str] | None = None) -> bytes:
    request = urllib.request.Request(url, body, {"Content-Type": "application/json", **(headers or {})}, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=600) as reply:
        return reply.read()


def manifest(kind: str, name: str, spec: str) -> str:
    return f"---\napiVersion: trueup/v1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec:\n{spec}"


class Lab(ExitStack):
    def __init__(self, binary: Path, runs: int) -> None:
        super().__init__()
        self.binary = binary
        self.runs = runs
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="trueup-bench-")))
        self.project = self.root / "project"
        self.project.mkdir()
        (self.project / "trueup.yaml").write_text(manifest("Project", PROJECT, ""))
        self.config: dict[str, Any] = {"providers": {}, "cacheDir": "cache"}
        self.environment = {"PATH": f"{PEERS}:{os.environ['PATH']}", "HOME": str(self.root), "LANG": "C.UTF-8"}

    def __enter__(self) -> Self:
        return self

    def start(self, name: str, command: Sequence[str | Path]) -> subprocess.Popen[bytes]:
        with (self.root / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.environment)
        self.callback(process.wait)
        self.callback(process.terminate)
        return process

    def measure(self, command: Sequence[str | Path], says: str) -> Cost:
        """The command must succeed, and show by what it says that it did the intended work."""
        usage, output = self.root / "usage", self.root / "output"
        # A child of this process would inherit its peak of memory.
        wrapped = ["/usr/bin/time", "-f", "%U %S %M", "-o", usage, *command]
        with output.open("wb") as log:
            start = time.perf_counter()
            code = subprocess.call(
                wrapped, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.environment, cwd=self.root
            )
            seconds = time.perf_counter() - start
        text = output.read_text()
        require(code == 0 and says in text, f"{command[0]} exited {code}, and should say `{says}`:\n{text[-3000:]}")
        user, system, kib = map(float, usage.read_text().split())
        return Cost(seconds, user + system, kib / 1024)

    def trueup(self, *arguments: str | Path) -> list[str | Path]:
        path = self.root / "config.yaml"
        path.write_text(yaml.safe_dump(self.config))
        return [self.binary, "--config", path, *arguments]

    def set_policy(self, spec: str) -> None:
        (self.project / "trueup.yaml").write_text(manifest("Project", PROJECT, spec))

    def git(self, *arguments: str | Path) -> str:
        command = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.test", *arguments]
        return subprocess.check_output(command, cwd=self.project, env=self.environment, text=True).strip()

    def make_origin(self) -> Path:
        """A bare repository that has the project as it stands, and that the configuration points to."""
        origin = Path(tempfile.mkdtemp(prefix="origin-", dir=self.root))
        self.git("init", "-q", "--bare", origin)
        self.git("init", "-q")
        self.push(origin)
        self.config |= {"project": PROJECT, "source": {"url": str(origin)}}
        return origin

    def push(self, origin: Path, ref: str = "refs/heads/main") -> None:
        self.git("add", "--all")
        self.git("commit", "-qm", "Change", "--allow-empty")
        self.git("push", "-q", origin, f"HEAD:{ref}")

    def empty_plan(self) -> Cost:
        return self.measure(self.trueup("plan", self.project), "Nothing to do")

    def apply(self, says: str) -> Cost:
        return self.measure(self.trueup("apply", "--yes", self.project), says)


class PowerDns:
    """The real server on SQLite. It caches no answers, so that a change is served as soon as it is stored."""

    def __init__(self, lab: Lab) -> None:
        folder = Path(tempfile.mkdtemp(prefix="pdns-", dir=lab.root))
        self.database = folder / "db"
        self.port, self.api_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.api_port}"
        with closing(sqlite3.connect(self.database)) as database:
            database.executescript(PDNS_SCHEMA.read_text())
        settings = {
            "launch": "gsqlite3",
            "gsqlite3-database": self.database,
            "gsqlite3-dnssec": "yes",
            "socket-dir": folder,
            "local-address": "127.0.0.1",
            "local-port": self.port,
            "query-local-address": "127.0.0.1",
            # Its default is a public domain, which the server would query.
            "security-poll-suffix": "",
            "api": "yes",
            "api-key": API_KEY,
            "webserver-address": "127.0.0.1",
            "webserver-port": self.api_port,
            "disable-syslog": "yes",
            "cache-ttl": 0,
            "query-cache-ttl": 0,
            "negquery-cache-ttl": 0,
        }
        (folder / "pdns.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        lab.start(folder.name, ["/usr/sbin/pdns_server", f"--config-dir={folder}"])
        until("PowerDNS", lambda: "ready to distribute" in (lab.root / f"{folder.name}.log").read_text(), patience=30)
        lab.config["providers"]["dns"] = {"type": "powerdns", "url": self.url, "apiKey": API_KEY}

    def call(self, method: str, path: str, body: Body = None) -> bytes:
        return call(method, f"{self.url}/api/v1/servers/localhost/{path}", body, {"X-API-Key": API_KEY})

    def rrsets(self, zone: str) -> list[dict[str, Any]]:
        return json.loads(self.call("GET", f"zones/{zone}."))["rrsets"]

    def serves(self, name: str, address: str) -> bool:
        question = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
        with socket.socket(type=socket.SOCK_DGRAM) as client:
            client.settimeout(5)
            client.sendto(b"\0\1\0\0\0\1\0\0\0\0\0\0" + question + b"\0\0\1\0\1", ("127.0.0.1", self.port))
            return client.recv(512).endswith(b"\0\4" + socket.inet_aton(address))


class Proxmox:
    """The simulator."""

    def __init__(self, lab: Lab, latency_ms: int = 0) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="sim-", dir=lab.root))
        delay = ["--latency", f"{latency_ms}ms"] if latency_ms else []
        self.process = lab.start(self.folder.name, [lab.binary, "sim", "--dir", self.folder, *delay])
        until("the simulator", (self.folder / "config.yaml").exists, patience=30)
        self.facts = json.loads((self.folder / "sim.json").read_text())
        config = yaml.safe_load((self.folder / "config.yaml").read_text())
        lab.config["providers"]["pve"] = config["providers"]["pve"]
        lab.config["secrets"] = config["secrets"]
        lab.config["secretKey"] = config["secretKey"]

    def control(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        return json.loads(call(method, f"{self.facts['control']}/sim/{path}", data))

    def guests(self) -> list[dict[str, Any]]:
        return [guest | {"vmid": vmid} for vmid, guest in self.control("GET", "state")["guests"].items()]

    def edit_as(self, user: str, guest: dict[str, Any], settings: dict[str, str]) -> None:
        """Through the API, with a token of that name, so that the cluster's log has it."""
        token = self.control("POST", "tokens", {"id": user, "acl": {"/": ["VM.Config.Memory"]}})["token"]
        url = f"{self.facts['hosts']['pve1']['url']}/api2/json/nodes/{guest['host']}/qemu/{guest['vmid']}/config"
        headers = {"Authorization": f"PVEAPIToken={token}", "Content-Type": "application/json"}
        request = urllib.request.Request(url, json.dumps(settings).encode(), headers, method="PUT")
        trust = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.facts["ca"]))
        urllib.request.build_opener(urllib.request.ProxyHandler({}), trust).open(request, timeout=30).close()

    def requests(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self.folder / "requests.jsonl").read_text().splitlines()]
