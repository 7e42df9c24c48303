- name: options
  of: ProxmoxFirewall/lab
  declare:
    ProxmoxFirewall/lab:
      rules: [{direction: in, action: accept, protocol: tcp, port: 8006}]
  keys:
    enabled: [true, clusterFirewall.options.enable=1, false, null]
    policyIn: [reject, clusterFirewall.options.policy_in=REJECT, accept, clusterFirewall.options.policy_in=ACCEPT]
    policyOut: [drop, clusterFirewall.options.policy_out=DROP, accept, clusterFirewall.options.policy_out=ACCEPT]
    policyForward: [drop, clusterFirewall.options.policy_forward=DROP, accept, clusterFirewall.options.policy_forward=ACCEPT]
    ebtables: [false, clusterFirewall.options.ebtables=0, true, null]
    aliases.office: [203.0.113.0/24, clusterFirewall.aliases.office.cidr=203.0.113.0/24, 203.0.113.7/32, clusterFirewall.aliases.office.cidr=203.0.113.7$]

- of: ProxmoxFirewall/lab
  shared: [rules, groupRules]
  declare: {ProxmoxFirewall/lab: {}}
  with: {at: rules, list: clusterFirewall.rules}

- of: ProxmoxFirewall/lab
  shared: [ignore, dependsOn, formerNames, provider]
  declare: {ProxmoxFirewall/lab: {policyIn: drop}}
  with: {key: policyIn, field: policyIn, next: accept, old: clusterFirewall.options.policy_in=DROP, new: clusterFirewall.options.policy_in=ACCEPT}

- name: adopt
  of: ProxmoxFirewall/lab
  born: true
  declare: {ProxmoxFirewall/lab: {policyIn: drop}}
  probe:
    - {set: {ProxmoxFirewall/lab: null, Project/lab: {release: [ProxmoxFirewall/lab]}}}
    - {set: {ProxmoxFirewall/lab: {policyIn: accept}}, run: [plan]}
  keys:
    lifecycle.adopt: [true, exit 1, false, exit 2, {default: 2}]

- name: description
  of: ProxmoxSecurityGroup/web
  declare: {ProxmoxSecurityGroup/web: {}}
  keys:
    description: [one, clusterFirewall.groups.web.comment=one, two, clusterFirewall.groups.web.comment=two]

- of: ProxmoxSecurityGroup/web
  shared: [rules]
  declare: {ProxmoxSecurityGroup/web: {}}
  with: {at: rules, list: clusterFirewall.groups.web.rules}

- of: ProxmoxSecurityGroup/web
  shared: [ignore, dependsOn, adopt, formerNames, provider, name]
  declare: {ProxmoxSecurityGroup/web: {description: old}}
  with: {key: description, field: description, next: new, old: 'clusterFirewall.groups.web.comment=old', new: 'clusterFirewall.groups.web.comment=new', ids: [ProxmoxSecurityGroup/web], named: 'clusterFirewall.groups.'}

- name: description
  of: ProxmoxIpSet/web
  declare: {ProxmoxIpSet/web: {}}
  keys:
    description: [one, clusterFirewall.ipSets.web.comment=one, two, clusterFirewall.ipSets.web.comment=two]

- of: ProxmoxIpSet/web
  shared: [entries, entriesOfGuests]
  declare: {ProxmoxIpSet/web: {}}
  with: {at: members, list: clusterFirewall.ipSets.web.entries, mark: .cidr=}

- of: ProxmoxIpSet/web
  shared: [entries, entriesOfGuests]
  declare: {ProxmoxIpSet/web: {}}
  with: {at: except, list: clusterFirewall.ipSets.web.entries, mark: .nomatch=1}

- of: ProxmoxIpSet/web
  shared: [ignore, dependsOn, adopt, formerNames, provider, name]
  declare: {ProxmoxIpSet/web: {description: old}}
  with: {key: description, field: description, next: new, old: 'clusterFirewall.ipSets.web.comment=old', new: 'clusterFirewall.ipSets.web.comment=new', ids: [ProxmoxIpSet/web], named: 'clusterFirewall.ipSets.'}

- of: ProxmoxVM/db
  shared: [guestFirewall, rules, groupRules]
  declare: {ProxmoxVM/db: {vmid: 204, host: pve1}}
  with: {at: firewall.rules, list: firewalls.204.rules, vmid: "204"}

- of: ProxmoxContainer/ct
  shared: [guestFirewall, rules, groupRules]
  prepare: [{sim: [volumes, {volid: "shared:vztmpl/one.tar.xz", size: 1024}]}]
  declare:
    ProxmoxContainer/ct: {vmid: 400, host: pve1, osTemplate: {volume: "shared:vztmpl/one.tar.xz"}, rootfs: {storage: shared, size: 1GiB}}
  with: {at: firewall.rules, list: firewalls.400.rules, vmid: "400"}
