- name: qinq
  of: ProxmoxSdnZone/lab
  born: true
  declare: {ProxmoxSdnZone/lab: {}}
  keys:
    type: [qinq, sdn.zones.lab.type=qinq, vlan, null, {change: {refused: takes no}, unset: {refused: type}}]
    bridge: [vmbr0, sdn.zones.lab.bridge=vmbr0, vmbr1, sdn.zones.lab.bridge=vmbr1, {unset: {refused: bridge}}]
    tag: [10, sdn.zones.lab.tag=10, 20, sdn.zones.lab.tag=20, {unset: {refused: tag}}]
    vlanProtocol: [802.1ad, sdn.zones.lab.vlan-protocol=802.1ad, 802.1q, null]
    mtu: [1400, sdn.zones.lab.mtu=1400, 1300, sdn.zones.lab.mtu=1300]
    hosts: [[pve1, pve2], 'sdn.zones.lab.nodes=pve.,pve', [pve3], sdn.zones.lab.nodes=pve3$]

- name: vxlan
  of: ProxmoxSdnZone/lab
  born: true
  declare: {ProxmoxSdnZone/lab: {type: vxlan}}
  keys:
    peers: [[192.0.2.1, 192.0.2.2], 'sdn.zones.lab.peers=192.0.2.1,', [192.0.2.3], sdn.zones.lab.peers=192.0.2.3, {unset: {refused: peers}}]
    port: [4790, sdn.zones.lab.vxlan-port=4790, 4791, sdn.zones.lab.vxlan-port=4791]

- name: simple
  of: ProxmoxSdnZone/lab
  born: true
  declare: {ProxmoxSdnZone/lab: {type: simple}}
  keys:
    dhcp: [dnsmasq, sdn.zones.lab.dhcp=dnsmasq, other, null, {change: {refused: dnsmasq}}]
    ipam: [pve, sdn.zones.lab.ipam=pve, other, null, {change: {refused: other}}]

- of: ProxmoxSdnZone/lab
  shared: [ignore, dependsOn, adopt, formerNames, provider, name]
  declare: {ProxmoxSdnZone/lab: {type: simple, mtu: 1400}}
  with: {key: mtu, field: mtu, next: 1300, old: 'sdn.zones.lab.mtu=1400', new: 'sdn.zones.lab.mtu=1300', ids: [ProxmoxSdnZone/lab], named: 'sdn.zones.'}

- name: settings
  of: ProxmoxVnet/net
  born: true
  declare:
    ProxmoxSdnZone/one: {type: vlan, bridge: vmbr0}
    ProxmoxSdnZone/two: {type: vlan, bridge: vmbr1}
    ProxmoxVnet/net: {}
  keys:
    zone: [one, sdn.vnets.net.zone=one, two, null, {change: {refused: cannot change}, unset: {refused: zone}}]
    tag: [10, sdn.vnets.net.tag=10, 20, sdn.vnets.net.tag=20, {unset: {refused: tag}}]
    vlanAware: [true, sdn.vnets.net.vlanaware=1, false, null]
    isolatePorts: [true, sdn.vnets.net.isolate-ports=1, false, null]
    description: [one, sdn.vnets.net.alias=one, two, sdn.vnets.net.alias=two]

- name: subnets
  of: ProxmoxVnet/net
  declare: {ProxmoxSdnZone/lab: {type: simple}, ProxmoxVnet/net: {zone: lab}}
  keys:
    subnets:
      - 192.0.2.0/24: {gateway: 192.0.2.1, snat: true, dhcpRanges: 192.0.2.100-192.0.2.199, dhcpDnsServer: 192.0.2.53}
      - sdn.…gateway=192.0.2.1$ && sdn.…snat=1 && sdn.…dhcp-range=…192.0.2.199 && sdn.…dhcp-dns-server=192.0.2.53
      - 192.0.2.0/24: {gateway: 192.0.2.2, snat: false, dhcpRanges: 192.0.2.200-192.0.2.209, dhcpDnsServer: 192.0.2.54}
        2001:db8::/64:
      - sdn.…gateway=192.0.2.2$ && sdn.…dhcp-range=…192.0.2.209 && sdn.…dhcp-dns-server=192.0.2.54 && sdn.subnets.lab-2001:db8

- of: ProxmoxVnet/net
  shared: [ignore, dependsOn, adopt, formerNames, provider, name]
  prepare:
    - pve: [POST, /cluster/sdn/zones, {zone: lab, type: simple}]
    - pve: [PUT, /cluster/sdn, {}]
  declare: {ProxmoxVnet/net: {zone: lab, description: old}}
  with: {key: description, field: description, next: new, old: 'sdn.vnets.net.alias=old', new: 'sdn.vnets.net.alias=new', ids: [ProxmoxVnet/net], named: 'sdn.vnets.'}
