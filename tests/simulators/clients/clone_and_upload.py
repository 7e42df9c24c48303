import json
from pathlib import Path

from proxmoxer import ProxmoxAPI
from proxmoxer.tools import Tasks

sim = json.loads(Path("sim.json").read_text())
port = int(sim["hosts"]["pve1"]["url"].rsplit(":", 1)[1])
api = ProxmoxAPI("127.0.0.1", port=port, user="root@pam", password=sim["rootPassword"], verify_ssl=sim["ca"])


def finish(upid):
    assert Tasks.blocking_status(api, upid, polling_interval=0.05)["exitstatus"] == "OK"


finish(api.nodes("pve2").qemu(9000).clone.post(newid=201, name="web"))
Path("seed.iso").write_bytes(b"data")
with open("seed.iso", "rb") as image:
    finish(api.nodes("pve1").storage("local").upload.post(content="iso", filename=image))
