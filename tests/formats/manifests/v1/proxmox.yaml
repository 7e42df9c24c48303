apiVersion: trueup/v1
kind: ProxmoxFile
metadata: {name: alpine}
spec: {content: vztmpl, storage: shared, url: "https://images.test/alpine.tar.xz"}
---
apiVersion: trueup/v1
kind: ProxmoxContainer
metadata: {name: ct}
spec:
  vmid: 400
  host: pve1
  osTemplate: {ref: alpine}
  rootfs: {storage: shared, size: 1G}
  mounts: {mp0: {path: /srv, storage: shared, size: 1.5GiB, backup: yes}}
  features: {nesting: true}
  nics: {net0: {bridge: vmbr0, address: [192.0.2.5/24, auto]}}
---
apiVersion: trueup/v1
kind: ProxmoxVM
metadata: {name: db, labels: {tier: data}}
spec:
  vmid: 204
  host: pve1
  clone: {from: debian-12-cloud}
  memory: 2048
  tags: [b, A]
  startup: {order: 2, up: 1m}
  disks: {scsi1: {storage: shared, size: 2GiB, discard: true}}
  options: {cpuunits: 200}
  cloudInit:
    user: ops
    password: {secret: word}
    sshKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIDomeksoLbEe3cfTCZy1OVUuo7n2aylaJElvXvuwz7AD]
  lifecycle: {ignore: [onBoot], dependsOn: [ProxmoxContainer/ct]}
---
apiVersion: trueup/v1
kind: ProxmoxCluster
metadata: {name: lab}
spec:
  primary: pve1
  members: {pve1: {link0: 192.0.2.101}, pve2: {link0: 192.0.2.102}, pve3: {link0: 192.0.2.103}}
