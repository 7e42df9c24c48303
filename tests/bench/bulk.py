"""Work on many objects at once, whose cost must grow no faster than their number."""

import statistics

import guests
from lab import Lab, PowerDns, Proxmox, manifest, require
from measure import Cost, Results, summarise


def guest_count(proxmox: Proxmox) -> int:
    return sum(int(vmid) >= guests.FIRST_VMID for vmid in proxmox.control("GET", "state")["guests"])


def fast_proxmox(lab: Lab) -> Proxmox:
    proxmox = Proxmox(lab)
    proxmox.control("POST", "settings", {"stepMillis": 0, "statisticsMillis": 10_000})
    return proxmox


def create_guests(lab: Lab, proxmox: Proxmox, count: int) -> Cost:
    lab.set_policy("")
    guests.declare(lab, count, more="tags: [first]")
    cost = lab.apply(f"Applied: {count} created")
    require(guest_count(proxmox) == count, "not all VMs are there")
    return cost


def life_of_guests(lab: Lab, count: int) -> dict[str, Cost]:
    proxmox = fast_proxmox(lab)
    costs = {"create": create_guests(lab, proxmox, count)}
    guests.declare(lab, count, more="tags: [second]")
    costs["retag"] = lab.apply(f"Applied: {count} changed")
    (lab.project / "cluster.yaml").unlink()
    names = "".join(f"    - ProxmoxVM/fleet-node-{index + 1}\n" for index in range(count))
    lab.set_policy(f"  maxDeletes: {count}\n  destroy:\n{names}")
    costs["destroy"] = lab.apply(f"Applied: {count} destroyed")
    require(guest_count(proxmox) == 0, "some VMs are left")
    proxmox.process.terminate()
    return costs


def many_guests(lab: Lab, results: Results) -> None:
    small = [life_of_guests(lab, 100) for _ in range(min(lab.runs, 3))]
    large = life_of_guests(lab, 1000)
    for work, cost in large.items():
        tenth = summarise(f"{work} 100 VMs", [run[work] for run in small])
        results.scales_in_cpu(f"{work} VMs", tenth, summarise(f"{work} 1000 VMs", [cost]))


def ten_thousand_guests(lab: Lab, results: Results) -> None:
    cost = summarise("create 10000 VMs", [create_guests(lab, fast_proxmox(lab), 10_000)])
    results.at_most("MiB", cost.mib, 512)


def many_zones(lab: Lab, results: Results) -> None:
    def create(count: int) -> Cost:
        server = PowerDns(lab)
        spec = "  nameservers: [ns1.example.test.]\n  records: [{name: www, type: A, value: 192.0.2.1}]\n"
        zones = (manifest("DnsZone", f"zone-{number}.test", spec) for number in range(count))
        (lab.project / "zones.yaml").write_text("".join(zones))
        cost = lab.apply(f"Applied: {2 * count} created")
        require(server.serves(f"www.zone-{count - 1}.test", "192.0.2.1"), "the last zone is not served")
        return cost

    def repeated(count: int) -> Cost:
        return summarise(f"create {count} zones", [create(count) for _ in range(min(lab.runs, 3))])

    results.scales_in_cpu("create zones", repeated(100), repeated(1000))


def loading(lab: Lab, results: Results) -> None:
    runs = min(lab.runs, 3)

    def counted(count: int) -> Cost:
        guests.declare(lab, count)
        costs = [lab.measure([lab.binary, "validate", lab.project], f"{count} ") for _ in range(runs)]
        return summarise(f"validate a count of {count}", costs)

    results.scales_in_cpu("load a count", counted(5000), counted(50_000))
    (lab.project / "cluster.yaml").unlink()

    def from_git(count: int) -> Cost:
        PowerDns(lab)
        (lab.project / "zone.yaml").write_text(manifest("DnsZone", "lab.test", "  nameservers: [ns1.example.test.]\n"))
        for number in range(count):
            spec = f"  zone: lab.test\n  records: [{{name: host-{number}, type: A, value: 192.0.2.1}}]\n"
            (lab.project / f"host-{number}.yaml").write_text(manifest("DnsRecords", f"host-{number}", spec))
        lab.make_origin()
        lab.measure(lab.trueup("run", "--once"), f"{count + 1} created")
        costs = [lab.measure(lab.trueup("run", "--once"), "Nothing to do") for _ in range(runs)]
        return summarise(f"an idle pass over {count} files from Git", costs)

    results.scales_in_cpu("load files from Git", from_git(500), from_git(5000))


def rollout(lab: Lab, results: Results) -> None:
    def requests_per_node(count: int) -> float:
        proxmox = guests.fleet(lab, count, latency_ms=0)
        guests.declare(lab, count, more="machine: q35")
        before = len(proxmox.requests())
        summarise(f"restart {count} nodes one at a time", [lab.apply(f"Applied: {count} changed")])
        requests = proxmox.requests()[before:]
        require(sum(request["path"].endswith("/status/start") for request in requests) == count, "not all restarted")
        proxmox.process.terminate()
        print(f"        {len(requests) / count:.1f} requests for each")
        return len(requests) / count

    small = statistics.median(requests_per_node(20) for _ in range(min(lab.runs, 3)))
    results.at_most("requests for each node, over those with a tenth", requests_per_node(200) / small, 1.3)
