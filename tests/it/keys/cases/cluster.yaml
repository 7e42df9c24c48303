- name: layers
  of: Cluster/lab
  prepare: [{file: [project/notes.j2, "{{ vars.a | default('-') }} {{ vars.b | default('-') }} {{ vars.c | default('-') }}"]}]
  declare:
    Cluster/lab:
      template: {kind: ProxmoxVM, spec: {power: stopped, description: {template: notes.j2}}}
      groups: [{name: cp, count: 2, first: {vmid: 201}}]
  keys:
    template.spec.memory: [1GiB, '202.memory=1024', 2GiB, '202.memory=2048']
    groups.0.spec.cpu.cores: [2, '202.cores=2', 3, '202.cores=3']
    groups.0.nodes.lab-cp-1.spec.tags: [[one], '201.tags=one', [two], '201.tags=two']
    vars.a: [one, '202.description=one ', two, '202.description=two ']
    groups.0.vars.b: [one, '202.description=\S+ one ', two, '202.description=\S+ two ']
    groups.0.nodes.lab-cp-1.vars.c: [one, '201.description=\S+ \S+ one', two, '201.description=\S+ \S+ two']

- name: identities
  of: Cluster/lab
  born: true
  declare:
    Cluster/lab:
      template: {spec: {clone: {from: debian-12-cloud}, power: stopped, nics: {net0: {bridge: vmbr0}, net1: {bridge: vmbr0}}}}
      rollout: &quick {soak: 0s}
      groups: [{count: 2}, {name: listed}]
  keys:
    template.kind: [ProxmoxVM, '201:type=qemu', LibvirtDomain, null, {change: {refused: clone}, unset: {refused: kind}}]
    groups.0.name: [cp, '201.name=lab-cp-', other, '201.name=lab-other-', {change: {held: renamedFrom}, unset: {refused: name}}]
    groups.0.hosts: [[pve1], '202:host=pve1', [pve3], '202:host=pve3', {unset: kept}]
    groups.0.first.index: [1, '201.name=lab-cp-1', 5, '201.name=lab-cp-5', {default: 1, change: {held: renamedFrom}}]
    groups.0.first.vmid: [201, '202:vmid', 221, '222:vmid', {change: {refused: "201"}, unset: {refused: vmid}}]
    groups.0.first.address: [192.0.2.11/24, '202.ipconfig0=…192.0.2.12/', 192.0.2.21/24, '202.ipconfig0=…192.0.2.22/']
    groups.0.first.mac: ["02:00:5E:10:00:01", '202.net0=…10:00:02', "02:00:5E:20:00:01", '202.net0=…20:00:02', {unset: kept}]
    groups.0.first.nics.net1.address: [198.51.100.11/24, '202.ipconfig1=…100.12/', 198.51.100.21/24, '202.ipconfig1=…100.22/']
    groups.0.first.nics.net1.mac: ["02:00:5E:30:00:01", '202.net1=…30:00:02', "02:00:5E:40:00:01", '202.net1=…40:00:02', {unset: kept}]
    groups.1.nodes.db.vmid: [301, '301:vmid', 302, '302:vmid', {change: {refused: "301"}, unset: {refused: vmid}}]
    groups.1.nodes.db.host: [pve1, '301:host=pve1', pve3, '301:host=pve3', {unset: kept}]
    groups.1.nodes.db.address: [192.0.2.31/24, '301.ipconfig0=…2.31/', 192.0.2.32/24, '301.ipconfig0=…2.32/']
    groups.1.nodes.db.mac: ["02:00:5E:50:00:01", '301.net0=…50:00:01', "02:00:5E:50:00:02", '301.net0=…50:00:02', {unset: kept}]

- name: counting
  of: Cluster/lab
  born: true
  declare:
    Cluster/lab:
      template: &bare {kind: ProxmoxVM, spec: {memory: 1GiB, tags: [old]}}
      rollout: *quick
      groups: [{name: cp, first: {vmid: 201}}, {name: worker, count: 3, first: {vmid: 211}}]
  keys:
    groups.0.count: [1, null, 2, '202:vmid', {unset: {refused: count}, revert: orphans}]
    groups.1.skip: [[1, 2], null, [2], 'history=…"211":[^}]*\},"213"', {default: '212:vmid', revert: orphans}]

- of: Cluster/lab
  shared: [ignore, dependsOn, adopt, renamedFrom, whenMissing]
  declare: &one {Cluster/lab: {template: *bare, rollout: *quick, groups: [{name: cp, count: 1, first: {vmid: 201}}]}}
  with: {key: template.spec.tags, field: tags, next: [new], old: 201.tags=old, new: 201.tags=new, ids: [ProxmoxVM/lab-cp-1], vanish: [{deleteGuest: 201}]}

- name: a group's former name
  of: Cluster/lab
  born: true
  declare: *one
  probe: [{set: {Cluster/lab: {groups.0.name: former, groups.0.renamedFrom: [cp]}}}, {}]
  undo: [{set: {Cluster/lab: {groups.0.renamedFrom: [former]}}}]
  keys:
    groups.0.renamedFrom: [[former], '201.description=…/lab-cp-1 ', [another], '201.description=…/lab-former-1 ', {default: 2}]

- name: stopOnDestroy
  of: Cluster/lab
  born: true
  declare: *one
  probe: [{set: {Cluster/lab: null, Project/lab: {destroy: [ProxmoxVM/lab-cp-1]}}}]
  keys:
    lifecycle.stopOnDestroy: [true, 'writes …status/stop', false, 'writes …status/shutdown', {default: 2}]

- name: restart
  of: Cluster/lab
  born: true
  declare: *one
  probe: [{set: {Cluster/lab: {template.spec.memory: 2GiB}}}]
  keys:
    lifecycle.restart: [manual, '201:pending=…2048', auto, '201.memory=2048', {default: 2}]

- name: generation
  of: Cluster/lab
  born: true
  declare:
    Cluster/lab:
      template: {kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}}}
      rollout: *quick
      groups: [{name: cp, count: 1, first: {vmid: 201}}]
  keys:
    lifecycle.generation: [1, '201:boots=1', 2, '201.description=… gen=2 ', {unset: kept, revert: kept}]

# Each of these twice: on the cluster, and on its group.
- of: Cluster/lab
  shared: &rollout [waves, hooks, soak, timeout, onFailure, network checks, command checks, agent checks, kubernetes, forced drain, readiness]
  with: {at: rollout}

- of: Cluster/lab
  shared: *rollout
  with: {at: groups.0.rollout}

# Only a new cluster is owed them, so the probe plans another.
- name: hand-over
  of: Cluster/lab
  born: true
  prepare: [{config: {commands: {one: {run: ["true"]}, two: {run: ["true"]}}}}]
  declare:
    Cluster/lab:
      template: {kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}, nics: {net0: {bridge: vmbr0}}}}
      rollout: *quick
      groups: [{name: cp, count: 1, first: {vmid: 201, address: 192.0.2.11/24}}]
  probe: [{set: {Cluster/lab: {/metadata.name: other, groups.0.first: {vmid: 301, address: 192.0.2.31/24}}}, run: [plan]}]
  keys:
    lifecycle.hooks.created: [[one], 'said …runs `one` for it', [two], 'said …runs `two` for it']
    bootstrap: [[one], 'said …the cluster with `one`', [two], 'said …the cluster with `two`']

- of: Cluster/lab
  shared: [backup]
  declare: {Cluster/lab: {template: {kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}}}, groups: [{name: cp, count: 1, first: {vmid: 201}}]}}
  with: {one: local, two: shared, loss: {Cluster/lab: {lifecycle.generation: 1}}}

- name: spread
  of: Cluster/lab
  born: true
  declare: {Cluster/lab: {template: *bare, rollout: *quick, groups: [{name: cp, count: 2, first: {vmid: 201}, hosts: [pve1]}]}}
  probe: [{set: {Cluster/lab: {groups.0.hosts: [pve1, pve2]}}, run: [plan]}]
  keys:
    groups.0.spread: [strict, 'said …pve1 -> pve2', loose, 'said …while pve2 has none', {default: 2}]
