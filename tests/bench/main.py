"""Prints a line for each target, and exits 1 if one is missed. Start it with tests/bench/run."""

import argparse
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

import bulk
import guests
import k3s
import passes
import side_work
import zones
from lab import Lab
from measure import Results

PARTS: dict[str, Callable[[Lab, Results], None]] = {
    "zone": zones.against_octodns,
    "guests": guests.against_the_floor,
    "k3s": k3s.against_ansible,
    "webhook": passes.webhook,
    "hand-edit": passes.hand_edit,
    "idle": passes.idle,
    "zone-x10": zones.ten_times,
    "guests-x10": guests.ten_times,
    "shared-zone": zones.in_a_shared_zone,
    "bulk-guests": bulk.many_guests,
    "bulk-guests-x10": bulk.ten_thousand_guests,
    "bulk-zones": bulk.many_zones,
    "load": bulk.loading,
    "rollout": bulk.rollout,
    "strangers": side_work.strangers,
    "pulls": side_work.pull_requests,
    "failures": side_work.failing_steps,
    "status": side_work.status_commits,
}


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{os.cpu_count()} cores of {model[1] if model else 'an unknown model'}, {memory:.0f} GiB"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=5, help="of each short measurement; the median counts")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: all of {', '.join(PARTS)}")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part named {min(unknown)}; the parts are {', '.join(PARTS)}")
    if options.runs < 1:
        parser.error("--runs takes 1 or more")
    print(machine())
    results = Results()
    for name in options.parts or PARTS:
        print(f"\n== {name} (load {os.getloadavg()[0]:.2f})", flush=True)
        with Lab(options.binary.resolve(), options.runs) as lab:
            PARTS[name](lab, results)
    print(f"\n{results.met} met, {results.missed} missed.")
    return 1 if results.missed else 0


if __name__ == "__main__":
    sys.exit(main())
