"""The daemon: how soon a webhook takes effect, and what it does when there is nothing to do."""

import hmac
import re
import subprocess
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import guests
import k3s
from lab import PROJECT, Lab, PowerDns, Proxmox, call, free_port, is_listening, manifest, until
from measure import Cost, Results, summarise, timed

SECRET = "hook-secret"
WARM_PASSES, IDLE_PASSES = 100, 1000


class EmptyForge(BaseHTTPRequestHandler):
    """Webhooks need a forge. This one has no pull requests, and takes any commit status."""

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"[]")

    do_POST = do_GET

    def log_message(self, *_: object) -> None:
        pass


class Daemon:
    def __init__(self, lab: Lab, project: str, interval: str) -> None:
        self.lab = lab
        self.origin = lab.root / "origin.git"
        self.git("init", "-q", "--bare", self.origin)
        self.git("init", "-q")
        self.push()
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        source = {"url": str(self.origin), "interval": interval}
        lab.config |= {"project": project, "source": source, "listen": f"127.0.0.1:{port}"}
        self.process = Path(f"/proc/{lab.start('daemon', lab.trueup('run')).pid}")
        until("the daemon", lambda: is_listening(port), patience=30)

    def git(self, *arguments: str | Path) -> bytes:
        command = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.test", *arguments]
        return subprocess.check_output(command, cwd=self.lab.project, env=self.lab.environment)

    def push(self) -> None:
        self.git("add", ".")
        self.git("commit", "-qm", "Change")
        self.git("push", "-q", self.origin, "HEAD:refs/heads/main")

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


def webhook(lab: Lab, results: Results) -> None:
    proxmox, dns = guests.fleet(lab, guests.GUESTS), PowerDns(lab)
    guests.declare(lab, guests.GUESTS, zone="lab.test")
    forge = lab.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), EmptyForge))
    threading.Thread(target=forge.serve_forever, daemon=True).start()
    lab.callback(forge.shutdown)
    lab.config["forge"] = {
        "type": "gitea",
        "url": f"http://127.0.0.1:{forge.server_port}",
        "repository": "infra/bench",
        "token": "forge-token",
        "user": "trueup",
        "webhookSecret": SECRET,
    }

    def declare(address: str) -> None:
        spec = f"  nameservers: [ns1.example.test.]\n  records: [{{name: www, type: A, value: {address}}}]\n"
        (lab.project / "zone.yaml").write_text(manifest("DnsZone", "lab.test", spec))

    def change(address: str) -> Cost:
        def await_answer() -> None:
            daemon.wake()
            until(address, lambda: dns.serves("www.lab.test", address), pause=0.01)

        declare(address)
        daemon.push()
        return timed(await_answer)

    declare("203.0.113.1")
    daemon = Daemon(lab, PROJECT, "1h")
    daemon.await_passes(1)
    journal = proxmox.folder / "requests.jsonl"
    at_rest, in_survey = [], []
    for run in range(lab.runs):
        at_rest.append(change(f"192.0.2.{run % 250 + 1}"))
        size = journal.stat().st_size
        until("the survey", lambda size=size: journal.stat().st_size > size + 10_000)
        in_survey.append(change(f"198.51.100.{run % 250 + 1}"))
        daemon.await_passes(1)
    for when, costs in {"at rest": at_rest, "in the middle of a survey": in_survey}.items():
        summarise(f"webhook to served record, {when}", costs)
        results.at_most(f"slowest {when}, seconds", max(cost.seconds for cost in costs), 1)


def idle(lab: Lab, results: Results) -> None:
    proxmox, dns = Proxmox(lab), PowerDns(lab)
    k3s.declare(lab)
    daemon = Daemon(lab, "k3s-lab", "1ms")

    def lowest(gauge: Callable[[], float]) -> float:
        """A reading in the middle of a pass includes what that pass has in hand."""
        readings: list[float] = []
        until("readings", lambda: readings.append(gauge()) or len(readings) >= 200, pause=0.005)
        return min(readings)

    def state() -> dict[str, float]:
        # Every PATCH raises a serial, even one that changes nothing.
        soas = [rrset for zone in k3s.ZONES for rrset in dns.rrsets(zone) if rrset["type"] == "SOA"]
        return {
            "writes to Proxmox": sum(request["method"] != "GET" for request in proxmox.requests()),
            "writes to PowerDNS": sum(int(soa["records"][0]["content"].split()[2]) for soa in soas),
            "commits": int(daemon.git("-C", daemon.origin, "rev-list", "--count", "--all")),
            "descriptors": lowest(daemon.descriptors),
            "MiB": lowest(daemon.mib),
        }

    daemon.await_passes(WARM_PASSES)
    before = state()
    summarise(f"{IDLE_PASSES} passes", [timed(lambda: daemon.await_passes(IDLE_PASSES))])
    after = state()
    print(f"        from {before['MiB']:.1f} MiB and {before['descriptors']} descriptors")
    for what in before:
        if what == "MiB":
            results.at_most("memory, times what it was", after[what] / before[what], 1.1)
        else:
            results.at_most(f"further {what}", after[what] - before[what], 0)
