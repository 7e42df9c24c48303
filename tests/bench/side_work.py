"""What must not make the daemon's passes dearer: other people's guests, pull requests, failures and its own history."""

import json
import statistics
import time

import guests
from daemon import Daemon, Forge
from lab import PROJECT, Lab, PowerDns, Proxmox, manifest, require, until
from measure import Cost, Results, summarise, timed

PULLS = 50
FAILING_STEPS = 40
STATUS_COMMITS = 1000


def surveys(proxmox: Proxmox) -> int:
    """Outside a rollout, only a survey lists the guests of a host."""
    return sum(request["path"] == "/nodes/pve1/qemu" for request in proxmox.requests())


def declare_www(lab: Lab, address: str) -> None:
    spec = f"  nameservers: [ns1.example.test.]\n  records: [{{name: www, type: A, value: {address}}}]\n"
    (lab.project / "zone.yaml").write_text(manifest("DnsZone", "lab.test", spec))


def strangers(lab: Lab, results: Results) -> None:
    proxmox = guests.fleet(lab, 1, latency_ms=0)
    others = [{"vmid": 20_000 + n, "host": f"pve{n % 3 + 1}", "config": {"name": f"theirs-{n}"}} for n in range(999)]
    proxmox.control("POST", "guests", others)
    proxmox.control("POST", "statistics", {})
    daemon = Daemon(lab, PROJECT, "100ms")
    daemon.await_passes(2)
    before = len(proxmox.requests())
    daemon.await_passes(20)
    requests = proxmox.requests()[before:]
    passes = sum(request["path"] == "/cluster/resources" for request in requests)
    results.at_most("requests in an idle pass, for 1 guest among 1000", len(requests) / passes, 1 + 20)


def pull_requests(lab: Lab, results: Results) -> None:
    count = 200
    proxmox, forge = guests.fleet(lab, count), Forge(lab)
    daemon = Daemon(lab, PROJECT, "1h")
    daemon.await_passes(1)
    merges = 0

    def merge() -> Cost:
        """A commit that changes one VM, until the server has that."""
        nonlocal merges
        merges += 1
        spec = f"  vmid: 500\n  host: pve1\n  power: stopped\n  tags: [merge-{merges}]\n"
        (lab.project / "extra.yaml").write_text(manifest("ProxmoxVM", "extra", spec))
        daemon.push()
        passes = daemon.passes_in_sync()

        def await_effect() -> None:
            daemon.wake()
            until("the merge", lambda: daemon.passes_in_sync() > passes, pause=0.01)

        cost = timed(await_effect)
        require(proxmox.control("GET", "guests/500")["config"]["tags"] == f"merge-{merges}", "the merge had no effect")
        return cost

    merge()
    alone = summarise("a merge, with no pull request", [merge() for _ in range(lab.runs)])
    for number in range(1, PULLS + 1):
        guests.declare(lab, count, more=f"tags: [proposal-{number}]")
        lab.push(daemon.origin, f"refs/pull/{number}/head")
        forge.open(lab.git("rev-parse", "HEAD"))
        lab.git("reset", "-q", "--hard", "HEAD~")

    # Each merge makes every review due again, so the next one arrives in the middle of them.
    surveys_before = surveys(proxmox)
    merge()
    beside = summarise(f"a merge, with {PULLS} pull requests", [merge() for _ in range(lab.runs)])
    comments = forge.comments
    until("the reviews", lambda: forge.comments >= comments + PULLS - 1)
    results.at_most("surveys beyond one for each merge", surveys(proxmox) - surveys_before - (lab.runs + 1), 0)
    results.at_most("a merge, times what it takes with none", beside.seconds / alone.seconds, 1.1)


def failing_steps(lab: Lab, results: Results) -> None:
    proxmox = guests.fleet(lab, FAILING_STEPS, latency_ms=0)
    proxmox.control("POST", "faults", {"method": "PUT", "path": "/config$", "action": "status", "status": 400})
    guests.declare(lab, FAILING_STEPS, more="tags: [refused]")
    before = surveys(proxmox)
    Daemon(lab, PROJECT, "1h")
    until("four tries of each step", lambda: proxmox.control("GET", "faults")[0]["applied"] >= 4 * FAILING_STEPS)
    results.at_most("surveys beyond the first", surveys(proxmox) - before - 1, 0)


def status_commits(lab: Lab, results: Results) -> None:
    dns = PowerDns(lab)
    declare_www(lab, "192.0.2.1")
    daemon = Daemon(lab, PROJECT, "1ms")
    daemon.await_passes(1)
    log = lab.root / "daemon.log"

    def correction(number: int) -> float:
        """From an edit by hand to the status commit that reports its correction."""
        records = [{"content": f"198.51.100.{number % 250 + 1}"}]
        rrset = {"name": "www.lab.test.", "type": "A", "ttl": 3600, "changetype": "REPLACE", "records": records}
        with log.open() as lines:
            lines.seek(0, 2)
            start = time.perf_counter()
            dns.call("PATCH", "zones/lab.test.", json.dumps({"rrsets": [rrset]}).encode())
            until("the status commit", lambda: "status committed" in lines.read(), pause=0.001)
            return time.perf_counter() - start

    seconds = [correction(number) for number in range(STATUS_COMMITS)]
    commits = int(lab.git("-C", daemon.origin, "rev-list", "--count", "trueup/status"))
    require(commits >= STATUS_COMMITS, f"there are only {commits} status commits")
    # The mean, since the cache is compacted once in many commits.
    first, last = statistics.mean(seconds[:100]), statistics.mean(seconds[-100:])
    print(f"        the first hundred: {first * 1000:.1f} ms each; the last hundred: {last * 1000:.1f} ms each")
    results.at_most("the last status commits, times the first", last / first, 1.5)
