- name: hosts
  of: ProxmoxHaRule/place
  born: true
  declare:
    ProxmoxVM/one: &one {vmid: 201, ha: true, power: stopped}
    ProxmoxHaRule/place: {guests: {name: one}}
  keys:
    hosts: [[pve1, "pve2:2"], 'haRules.place.nodes=…pve2:2', [pve3], haRules.place.nodes=pve3, {unset: {refused: exactly one}}]
    strict: [true, haRules.place.strict=1, false, null]
    enabled: [false, haRules.place.disable=1, true, null]
    description: [one, haRules.place.comment=one, two, haRules.place.comment=two]

- name: affinity
  of: ProxmoxHaRule/place
  born: true
  declare:
    ProxmoxVM/one: *one
    ProxmoxVM/two: {<<: *one, vmid: 202}
    ProxmoxHaRule/place: {guests: [{name: one}, {name: two}]}
  keys:
    affinity: [apart, haRules.place.affinity=negative, together, haRules.place.affinity=positive, {unset: {refused: exactly one}}]

- of: ProxmoxHaRule/place
  shared: [guests]
  declare: {ProxmoxHaRule/place: {hosts: [pve1]}}
  with: {at: guests, list: haRules.place.resources, unset: {refused: guests}}

- of: ProxmoxHaRule/place
  shared: [ignore, dependsOn, adopt, formerNames, provider, name]
  prepare:
    - sim: [guests, [{vmid: 801, host: pve1, type: qemu, config: {name: theirs}}]]
    - pve: [POST, /cluster/ha/resources, {sid: "vm:801", state: ignored}]
  declare: {ProxmoxHaRule/place: {guests: {vmid: 801}, hosts: [pve1], description: old}}
  with: {key: description, field: description, next: new, old: 'haRules.place.comment=old', new: 'haRules.place.comment=new', ids: [ProxmoxHaRule/place], named: 'haRules.'}

- name: devices
  of: ProxmoxMapping/card
  born: true
  declare: {ProxmoxMapping/card: {type: pci}}
  keys:
    devices:
      - [{host: pve1, id: "10DE:2231", path: "01:00.0", subsystemId: "10de:147e", iommuGroup: 7}]
      - pciMappings.card.map=node=pve1,id=10de:2231,path=0000:01:00.0,subsystem-id=10de:147e,iommugroup=7
      - [{host: pve2, id: "8086:10fb", path: "0000:02:00", subsystemId: "8086:000c", iommuGroup: 8}]
      - pciMappings.card.map=node=pve2,id=8086:10fb,path=0000:02:00,subsystem-id=8086:000c,iommugroup=8
      - {unset: {refused: devices}}
    mediated: [true, pciMappings.card.mdev=1, false, null]
    liveMigration: [true, pciMappings.card.live-migration-capable=1, false, null]
    description: [one, pciMappings.card.description=one, two, pciMappings.card.description=two]

- name: type
  of: ProxmoxMapping/card
  born: true
  declare: {ProxmoxMapping/card: {devices: {host: pve1, id: "1d6b:0002"}}}
  keys:
    type: [usb, usbMappings.card, pci, null, {change: {refused: needs its address}, unset: {refused: type}}]

- of: ProxmoxMapping/card
  shared: [ignore, dependsOn, adopt, formerNames, provider, name]
  declare: {ProxmoxMapping/card: {type: usb, devices: {host: pve1, id: "1d6b:0002"}, description: old}}
  with: {key: description, field: description, next: new, old: 'usbMappings.card.description=old', new: 'usbMappings.card.description=new', ids: [ProxmoxMapping/card], named: 'usbMappings.'}
