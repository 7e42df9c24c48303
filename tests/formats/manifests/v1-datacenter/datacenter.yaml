---
apiVersion: trueup/v1
kind: ProxmoxPool
metadata: {name: web}
spec:
  description: The web tier
---
apiVersion: trueup/v1
kind: ProxmoxRole
metadata: {name: reader}
spec:
  privileges: [VM.Audit, Sys.Audit]
---
apiVersion: trueup/v1
kind: ProxmoxGroup
metadata: {name: ops}
spec:
  permissions: [{path: /pool/web, role: reader, propagate: false}]
---
apiVersion: trueup/v1
kind: ProxmoxUser
metadata: {name: ci}
spec:
  groups: [ops]
  expires: 2040-01-01
  tokens: {deploy: {deliver: store-token, permissions: [{path: /vms, role: reader}]}}
---
apiVersion: trueup/v1
kind: ProxmoxFirewall
metadata: {name: lab}
spec:
  enabled: true
  aliases: {office: 203.0.113.0/24}
  rules: [{direction: in, action: accept, protocol: tcp, port: [22, 8000-8006]}, {group: web, enabled: false}]
---
apiVersion: trueup/v1
kind: ProxmoxSecurityGroup
metadata: {name: web}
spec:
  rules: [{direction: in, action: accept, macro: HTTP, source: {ipSet: peers}, log: info, description: Peers}]
---
apiVersion: trueup/v1
kind: ProxmoxIpSet
metadata: {name: peers}
spec:
  members: [{alias: office}, 198.51.100.0/24]
  except: [198.51.100.7]
---
apiVersion: trueup/v1
kind: ProxmoxStorage
metadata: {name: tank}
spec:
  type: zfspool
  pool: tank
  content: [images]
---
apiVersion: trueup/v1
kind: ProxmoxBackupJob
metadata: {name: nightly}
spec:
  guests: {name: db}
  schedule: "02:30"
  storage: local
  keep: {daily: 7}
---
apiVersion: trueup/v1
kind: ProxmoxHaRule
metadata: {name: home}
spec:
  guests: [{vmid: 204}]
  hosts: [pve1, "pve2:1"]
---
apiVersion: trueup/v1
kind: ProxmoxMapping
metadata: {name: stick}
spec:
  type: usb
  devices: [{host: pve1, id: "1d6b:0002"}]
---
apiVersion: trueup/v1
kind: ProxmoxSdnZone
metadata: {name: lab}
spec:
  type: simple
---
apiVersion: trueup/v1
kind: ProxmoxVnet
metadata: {name: net}
spec:
  zone: lab
  subnets: {192.0.2.0/24: {gateway: 192.0.2.1, snat: true}}
---
apiVersion: trueup/v1
kind: ProxmoxVM
metadata: {name: db}
spec:
  vmid: 204
  host: pve1
  power: stopped
  ha: true
  disks: {scsi0: {storage: tank, size: 1GiB}}
  firewall: {enabled: true, rules: [{group: web}]}
  replication: [{target: pve2, schedule: "*/5"}]
