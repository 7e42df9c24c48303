apiVersion: trueup/v1
kind: LibvirtPool
metadata: {name: store}
spec: {path: /var/lib/libvirt/store}
---
apiVersion: trueup/v1
kind: LibvirtVolume
metadata: {name: data}
spec: {pool: store, size: 1MiB, format: raw}
---
apiVersion: trueup/v1
kind: LibvirtNetwork
metadata: {name: lan}
spec:
  cidr: 198.51.100.0/24
  dhcpRange: {start: 198.51.100.100, end: 198.51.100.200}
  reservations: {vm: {mac: "02:00:5E:20:00:01", address: 198.51.100.10}}
---
apiVersion: trueup/v1
kind: LibvirtDomain
metadata: {name: vm}
spec:
  type: qemu
  power: stopped
  memory: 256MiB
  disks: {vda: {pool: store, size: 2MiB, format: raw}, vdb: {ref: data}}
  nics: {net0: {network: lan, address: 198.51.100.11/24}}
  cloudInit: {user: ops, password: {secret: word}}
