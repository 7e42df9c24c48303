"""example-repo/k3s, by trueup and by a playbook, each on a fresh simulator and a fresh PowerDNS."""

import json
import re
import shutil
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from lab import API_KEY, Lab, PowerDns, Proxmox, require
from measure import Cost, Results, summarise

HERE = Path(__file__).resolve().parent
ZONES = ("lab.test", "2.0.192.in-addr.arpa")
SETTINGS = ("name", "cores", "memory", "onboot", "ciuser", "ipconfig0", "nameserver")


def declare(lab: Lab) -> None:
    shutil.copytree(HERE.parent.parent / "example-repo" / "k3s", lab.project, dirs_exist_ok=True)


def outcome(proxmox: Proxmox, dns: PowerDns) -> object:
    """What both tools must leave behind."""
    guests = {
        vmid: [guest["host"], guest["running"], guest["password"], guest["pending"]]
        + [guest["config"].get(key) for key in SETTINGS]
        + re.findall(r"size=\w+", guest["config"]["scsi0"])
        for vmid, guest in proxmox.control("GET", "state")["guests"].items()
    }
    records = sorted(
        (rrset["name"], rrset["type"], rrset["ttl"], sorted(record["content"] for record in rrset["records"]))
        for zone in ZONES
        for rrset in dns.rrsets(zone)
        if rrset["type"] != "SOA"
    )
    return guests, records


def by_trueup(lab: Lab, _proxmox: Proxmox, _dns: PowerDns) -> list[Cost]:
    return [lab.apply("Applied: 24 created"), lab.apply("Nothing to do")]


def by_ansible(lab: Lab, proxmox: Proxmox, dns: PowerDns) -> list[Cost]:
    host = proxmox.facts["hosts"]["pve1"]
    password = lab.config["secrets"]["node-password"]
    facts = {"pve": host, "dns_url": dns.url, "dns_key": API_KEY, "node_password": password}
    (lab.root / "facts.json").write_text(json.dumps(facts))
    lab.environment |= {"REQUESTS_CA_BUNDLE": host["ca"], "ANSIBLE_PIPELINING": "true", "ANSIBLE_FORKS": "6"}
    command = ["ansible-playbook", "-i", HERE / "k3s-inventory.yml", "-e", "@facts.json", HERE / "k3s-playbook.yml"]
    return [lab.measure(command, "PLAY RECAP") for _ in range(2)]


def against_ansible(lab: Lab, results: Results) -> None:
    declare(lab)
    costs: dict[str, list[Cost]] = defaultdict(list)
    outcomes = []
    tools: list[tuple[str, Callable[[Lab, Proxmox, PowerDns], list[Cost]]]] = [("Ansible", by_ansible)]
    for tool, run in tools * min(lab.runs, 2) + [("trueup", by_trueup)] * lab.runs:
        proxmox, dns = Proxmox(lab), PowerDns(lab)
        lab.config["secrets"] = {"node-password": "the same for both"}
        for work, cost in zip(("first run", "second run"), run(lab, proxmox, dns), strict=True):
            costs[f"{work}, {tool}"].append(cost)
        outcomes.append(outcome(proxmox, dns))
        require(outcomes[-1] == outcomes[0], f"the tools did different work:\n{outcomes[0]}\n{outcomes[-1]}")
    usual = {what: summarise(what, costs[what]) for what in sorted(costs)}
    for work, target in {"first run": 10, "second run": 50}.items():
        ratio = usual[f"{work}, Ansible"].seconds / usual[f"{work}, trueup"].seconds
        results.at_least(f"{work}, times faster than Ansible", ratio, target)
