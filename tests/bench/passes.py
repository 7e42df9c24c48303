"""The daemon: how soon a webhook takes effect, and what it does when there is nothing to do."""

import time
from collections.abc import Callable
from typing import Any

import guests
import k3s
from daemon import Daemon, Forge
from lab import PROJECT, Lab, PowerDns, Proxmox, manifest, until
from measure import Cost, Results, summarise, timed

WARM_PASSES, IDLE_PASSES = 100, 1000
QUIET_SECONDS = 20


def webhook(lab: Lab, results: Results) -> None:
    proxmox, dns = guests.fleet(lab, guests.GUESTS), PowerDns(lab)
    guests.declare(lab, guests.GUESTS, zone="lab.test")
    Forge(lab)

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


def hand_edit(lab: Lab, results: Results) -> None:
    """From the edit of one VM to the status commit that names its user."""
    proxmox = guests.fleet(lab, guests.GUESTS)
    guests.declare(lab, guests.GUESTS)
    daemon = Daemon(lab, PROJECT, "1h")
    daemon.await_passes(1)
    own = [guest for guest in proxmox.guests() if "trueup" in guest["config"].get("description", "")]

    def edit(user: str, guest: dict[str, Any]) -> None:
        proxmox.edit_as(user, guest, {"memory": "768"})
        log = ("-C", daemon.origin, "log", "-1", "--format=%B", "trueup/status")
        until("the report", lambda: f"by {user} at" in lab.git(*log), pause=0.05)

    costs = [timed(lambda run=run: edit(f"ops{run}@pve!cli", own[run])) for run in range(lab.runs)]
    summarise("hand edit to status commit", costs)
    results.at_most("slowest, seconds", max(cost.seconds for cost in costs), 5)
    time.sleep(3)
    before = len(proxmox.requests())
    time.sleep(QUIET_SECONDS)
    results.at_most("requests a second in between", (len(proxmox.requests()) - before) / QUIET_SECONDS, 1)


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
            "commits": int(lab.git("-C", daemon.origin, "rev-list", "--count", "--all")),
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
