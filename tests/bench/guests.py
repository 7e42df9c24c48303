"""Many VMs on the simulator, with a delay on every reply."""

import hashlib
import hmac
import ipaddress
import re
import uuid

from lab import PROJECT, Lab, Proxmox, manifest, require
from measure import Cost, Results, summarise

GUESTS = 1000
LATENCY_MS = 20
# The provider's default.
CONCURRENCY = 4
FIRST_VMID = 10001
# In the range that is set aside for benchmarks.
FIRST_ADDRESS = ipaddress.ip_address("198.18.0.2")


def declare(lab: Lab, count: int, zone: str | None = None, more: str = "") -> None:
    """`more` is one further line for the spec of each VM."""
    spec = f"""\
  template:
    kind: ProxmoxVM
    spec:
      clone: {{from: debian-12-cloud, full: true, storage: shared, format: qcow2}}
      onBoot: true
      cpu: {{cores: 4}}
      memory: 4GiB
      disks: {{scsi0: {{size: 20GiB}}}}
      nics: {{net0: {{bridge: vmbr0, gateway: 198.18.0.1}}}}
      cloudInit: {{user: ops, password: {{secret: node-password}}, nameservers: [192.0.2.53]}}
      {f"dns: {{zone: {zone}}}" if zone else ""}
      {more}
  rollout: {{soak: 0s}}
  groups:
    - name: node
      count: {count}
      first: {{vmid: {FIRST_VMID}, address: {FIRST_ADDRESS}/15}}
      hosts: [pve1, pve2, pve3]
"""
    (lab.project / "cluster.yaml").write_text(manifest("Cluster", "fleet", spec))


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def password_fingerprint(lab: Lab, name: str) -> str:
    parts = ["fingerprint", PROJECT, f"ProxmoxVM/{name}", "cloudInit.password", lab.config["secrets"]["node-password"]]
    message = b"".join(len(part).to_bytes(8) + part.encode() for part in parts)
    return hashlib.sha256(hmac.digest(bytes.fromhex(lab.config["secretKey"]), message, "sha256")).hexdigest()[:8]


def copy_of(lab: Lab, model: dict[str, str], index: int) -> dict[str, str]:
    """The configuration that trueup would have given another node. docs/dev/formats.md describes the mark."""
    mac = re.search(r"virtio=([^,]+)", model["net0"])
    require(mac, "the first VM has no NIC")
    name, address, generation = f"fleet-node-{index + 1}", f"{FIRST_ADDRESS + index}/15", str(uuid.uuid4())
    swaps = {"fleet-node-1": name, f"{FIRST_ADDRESS}/15": address, model["vmgenid"]: generation}
    swaps |= {fingerprint(old): fingerprint(new) for old, new in swaps.items()}
    swaps |= {password_fingerprint(lab, "fleet-node-1"): password_fingerprint(lab, name)}
    swaps |= {mac[1]: (2 << 40 | index).to_bytes(6).hex(":").upper()}
    pattern = "|".join([*map(re.escape, swaps), rf"\b{FIRST_VMID}\b"])
    config = {
        key: re.sub(pattern, lambda found: swaps.get(found[0], str(FIRST_VMID + index)), value)
        for key, value in model.items()
    }
    body = config["description"].removeprefix("<!-- ").split(" sum=")[0]
    return config | {"description": f"<!-- {body} sum={fingerprint(body)} -->"}


def fleet(lab: Lab, count: int, latency_ms: int = LATENCY_MS) -> Proxmox:
    """trueup builds the first VM. The others are copies, since the clones of one storage are made one at a time."""
    proxmox = Proxmox(lab, latency_ms)
    declare(lab, 1)
    lab.apply("Applied: 1 created")
    model = proxmox.control("GET", f"guests/{FIRST_VMID}")["config"]
    copies = [
        {
            "vmid": FIRST_VMID + index,
            "host": f"pve{index % 3 + 1}",
            "running": True,
            "config": copy_of(lab, model, index),
        }
        for index in range(1, count)
    ]
    for start in range(0, len(copies), 500):
        proxmox.control("POST", "guests", copies[start : start + 500])
    # As often as on a real cluster.
    proxmox.control("POST", "settings", {"statisticsMillis": 10_000})
    proxmox.control("POST", "statistics", {})
    declare(lab, count)
    return proxmox


def empty_plan(lab: Lab, count: int, runs: int) -> tuple[Cost, float]:
    """With the number of requests that it makes."""
    proxmox = fleet(lab, count)
    before = len(proxmox.requests())
    cost = summarise(f"empty plan, {count} VMs", [lab.empty_plan() for _ in range(runs)])
    proxmox.process.terminate()
    return cost, (len(proxmox.requests()) - before) / runs


def against_the_floor(lab: Lab, results: Results) -> None:
    cost, requests = empty_plan(lab, GUESTS, min(lab.runs, 3))
    floor = requests * LATENCY_MS / 1000 / CONCURRENCY
    print(f"        floor, {requests:g} requests x {LATENCY_MS} ms / {CONCURRENCY}: {floor:.3f} s")
    results.at_most("requests", requests, GUESTS + 20)
    results.at_most("times the floor", cost.seconds / floor, 1.3)
    results.at_most("MiB", cost.mib, 96)


def ten_times(lab: Lab, results: Results) -> None:
    small, large = (empty_plan(lab, count, 1)[0] for count in (GUESTS, 10 * GUESTS))
    results.scales("empty plan", small, large)
