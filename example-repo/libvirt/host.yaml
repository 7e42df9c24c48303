# yaml-language-server: $schema=../../schemas/manifest.json
# What the guests stand on: a folder for their disks, the image they start from, a network and a DNS zone.
apiVersion: trueup/v1
kind: LibvirtPool
metadata:
  name: k8s
spec:
  path: /var/lib/libvirt/k8s
---
apiVersion: trueup/v1
kind: LibvirtVolume
metadata:
  name: base-image
spec:
  pool: k8s
  # Put your distribution's cloud image and its published checksum here (`sha512` works too).
  # It is fetched once, and each guest gets a thin overlay of it.
  source:
    url: https://images.example.com/debian-12-genericcloud-amd64.qcow2
    sha256: ba5eba5eba5eba5eba5eba5eba5eba5eba5eba5eba5eba5eba5eba5eba5eba5e
---
apiVersion: trueup/v1
kind: LibvirtNetwork
metadata:
  name: k8s-net
spec:
  mode: nat
  cidr: 198.51.100.0/24
  dhcp: true
---
apiVersion: trueup/v1
kind: DnsZone
metadata:
  name: kvm.test
spec:
  nameservers: [ns1.lab.test.]
