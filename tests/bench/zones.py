"""One large zone on a real PowerDNS: trueup, octoDNS, and the bare requests."""

import json
import math
from collections import defaultdict
from typing import Any

import yaml

from lab import API_KEY, Lab, PowerDns, manifest, require
from measure import Cost, Results, summarise, timed

RECORDS = 10_000
ZONE, PEER_ZONE, BARE_ZONE = "trueup.test", "octodns.test", "bare.test"
NAME_SERVER = "ns1.example.test."
BARE = "first apply, bare requests"
CHANGED = "192.0.2.255"
# The server's limit on a request, less room for the rounding of an even split.
MAX_BODY = (2 << 20) - 4096


def addresses(count: int, is_changed: bool) -> dict[str, str]:
    records = {f"host-{number}": f"192.0.2.{number % 250 + 1}" for number in range(count)}
    return records | {"host-0": CHANGED} if is_changed else records


def record_list(count: int, is_changed: bool = False) -> str:
    records = addresses(count, is_changed).items()
    return "  records:\n" + "".join(f"    - {{name: {name}, type: A, value: {address}}}\n" for name, address in records)


def declare(lab: Lab, count: int, is_changed: bool = False) -> None:
    spec = f"  nameservers: [{NAME_SERVER}]\n{record_list(count, is_changed)}"
    (lab.project / "zone.yaml").write_text(manifest("DnsZone", ZONE, spec))


def octodns(lab: Lab, server: PowerDns, says: str, *flags: str, is_changed: bool = False) -> Cost:
    records = addresses(RECORDS, is_changed).items()
    lines = "".join(f"{name}: {{type: A, value: {address}}}\n" for name, address in records)
    (lab.root / f"{PEER_ZONE}.yaml").write_text(f"'': {{type: NS, value: {NAME_SERVER}}}\n{lines}")
    providers = {
        "files": {"class": "octodns.provider.yaml.YamlProvider", "directory": ".", "escaped_semicolons": False},
        "server": {
            "class": "octodns_powerdns.PowerDnsProvider",
            "host": "127.0.0.1",
            "port": server.api_port,
            "api_key": API_KEY,
            "timeout": 60,
        },
    }
    config = {"providers": providers, "zones": {f"{PEER_ZONE}.": {"sources": ["files"], "targets": ["server"]}}}
    (lab.root / "octodns.yaml").write_text(yaml.safe_dump(config))
    return lab.measure(["octodns-sync", "--config-file", "octodns.yaml", *flags], says)


def check(server: PowerDns, zone: str, count: int, is_changed: bool) -> None:
    held = {rrset["name"]: rrset["records"][0]["content"] for rrset in server.rrsets(zone) if rrset["type"] == "A"}
    wanted = {f"{name}.{zone}.": address for name, address in addresses(count, is_changed).items()}
    require(held == wanted, f"{zone} does not hold what was declared")


def bare_first_apply(server: PowerDns) -> Cost:
    """Writes what trueup wrote to another zone, marks included and in the same way, and reads it back."""
    rrsets = [
        {
            "name": rrset["name"].replace(ZONE, BARE_ZONE),
            "type": "A",
            "changetype": "REPLACE",
            "ttl": rrset["ttl"],
            "records": [{"content": rrset["records"][0]["content"]}],
            "comments": [{key: rrset["comments"][0][key] for key in ("content", "account")}],
        }
        for rrset in server.rrsets(ZONE)
        if rrset["type"] == "A"
    ]

    def body_of(some: list[Any]) -> bytes:
        return json.dumps({"rrsets": some}, separators=(",", ":")).encode()

    requests = math.ceil(len(body_of(rrsets)) / MAX_BODY)
    bodies = [body_of(rrsets[first::requests]) for first in range(requests)]
    head = json.dumps({"name": f"{BARE_ZONE}.", "kind": "Native", "nameservers": [NAME_SERVER]}).encode()

    def send() -> None:
        server.call("POST", "zones", head)
        for body in bodies:
            # An iterator has no length, and so is sent chunked.
            server.call("PATCH", f"zones/{BARE_ZONE}.", iter([body]))
        server.call("GET", f"zones/{BARE_ZONE}.")

    return timed(send)


def own_costs(lab: Lab, server: PowerDns, count: int) -> dict[str, Cost]:
    declare(lab, count)
    costs = {"first apply": lab.apply(f"Applied: {count + 1} created"), "empty plan": lab.empty_plan()}
    declare(lab, count, is_changed=True)
    costs["one change"] = lab.apply("Applied: 1 changed")
    check(server, ZONE, count, is_changed=True)
    return costs


def against_octodns(lab: Lab, results: Results) -> None:
    costs: dict[str, list[Cost]] = defaultdict(list)
    for _ in range(lab.runs):
        server = PowerDns(lab)
        costs["first apply, octoDNS"].append(octodns(lab, server, f"{RECORDS + 1} total changes", "--doit", "--force"))
        costs["empty plan, octoDNS"].append(octodns(lab, server, "No changes were planned"))
        costs["one change, octoDNS"].append(octodns(lab, server, " 1 total changes", "--doit", is_changed=True))
        check(server, PEER_ZONE, RECORDS, is_changed=True)
        for work, cost in own_costs(lab, server, RECORDS).items():
            costs[f"{work}, trueup"].append(cost)
        costs["empty plan, one GET"].append(timed(lambda server=server: server.call("GET", f"zones/{ZONE}.")))
        costs[BARE].append(bare_first_apply(server))
    usual = {what: summarise(what, costs[what]) for what in sorted(costs)}
    for work, target in {"empty plan": 8, "first apply": 2.5, "one change": 5}.items():
        ratio = usual[f"{work}, octoDNS"].seconds / usual[f"{work}, trueup"].seconds
        results.at_least(f"{work}, times faster than octoDNS", ratio, target)
    plan = usual["empty plan, trueup"]
    results.at_most("empty plan, MiB", plan.mib, 96)


def ten_times(lab: Lab, results: Results) -> None:
    sizes = (RECORDS, 10 * RECORDS)

    def costs(count: int) -> dict[str, Cost]:
        server = PowerDns(lab)
        return own_costs(lab, server, count) | {BARE: bare_first_apply(server)}

    runs = [{count: costs(count) for count in sizes} for _ in range(min(lab.runs, 3))]
    for work in runs[0][RECORDS]:
        small, large = (summarise(f"{work}, {count} records", [run[count][work] for run in runs]) for count in sizes)
        if work != BARE:
            results.scales(work, small, large)


def in_a_shared_zone(lab: Lab, results: Results) -> None:
    """The same records in a zone that the project does not own."""
    server = PowerDns(lab)
    server.call("POST", "zones", json.dumps({"name": f"{ZONE}.", "kind": "Native", "nameservers": [NAME_SERVER]}).encode())
    (lab.project / "zone.yaml").write_text(manifest("DnsRecords", "hosts", f"  zone: {ZONE}\n{record_list(RECORDS)}"))
    lab.apply(f"Applied: {RECORDS} created")
    octodns(lab, server, f"{RECORDS + 1} total changes", "--doit", "--force")
    peer = summarise("empty plan, octoDNS", [octodns(lab, server, "No changes were planned") for _ in range(lab.runs)])
    own = summarise("empty plan, trueup", [lab.empty_plan() for _ in range(lab.runs)])
    results.at_least("empty plan, times faster than octoDNS", peer.seconds / own.seconds, 8)
    results.at_most("empty plan, MiB", own.mib, 96)
