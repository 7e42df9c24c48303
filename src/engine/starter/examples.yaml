# Remove the `#` from what you want, or delete this file. `trueup explain ProxmoxVM.memory` describes a key.

#---
#apiVersion: trueup/v1
#kind: DnsZone
#metadata:
#  name: example.test
#spec:
#  nameservers: [ns1.example.test.]
#  records:
#    - {name: ns1, type: A, value: 192.0.2.53}
#    - {name: www, type: CNAME, value: web}

#---
#apiVersion: trueup/v1
#kind: ProxmoxVM
#metadata:
#  name: web
#spec:
#  vmid: 200
#  host: pve1
#  clone: {from: debian-12-cloud}
#  memory: 2GiB
#  disks:
#    scsi0: {size: 20GiB}
#  nics:
#    net0: {bridge: vmbr0, address: 192.0.2.80/24, gateway: 192.0.2.1}
#  dns: {zone: example.test}
