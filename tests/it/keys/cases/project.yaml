- name: exclude
  of: Project/lab
  born: true
  prepare:
    - file: [project/one.yaml, "{apiVersion: trueup/v1, kind: DnsZone, metadata: {name: one.test}, spec: {nameservers: [ns.example.test.]}}"]
    - file: [project/sub/two.yaml, "{apiVersion: trueup/v1, kind: DnsZone, metadata: {name: two.test}, spec: {nameservers: [ns.example.test.]}}"]
  keys:
    exclude: [[one.yaml, sub], null, [sub/], 'zones one.test.$', {default: 'zones one.test. two.test.', revert: orphans}]

# A name acts once, so these probes delete the register that counts its uses.
- name: destroy
  of: Project/lab
  born: true
  probe:
    - &both {set: {Project/lab: {destroy: null, release: null}, ProxmoxVM/one: {vmid: 201, lifecycle.adopt: true}, ProxmoxVM/two: {vmid: 202, lifecycle.adopt: true}}}
    - {do: &forget [{pve: [DELETE, /cluster/mapping/usb/trueup-lab, null]}]}
  undo: [{set: {Project/lab: {destroy: [ProxmoxVM/one, ProxmoxVM/two], release: null}}}]
  keys:
    destroy: [[ProxmoxVM/one], 'writes …/201$', [ProxmoxVM/two], 'writes …/202$']

- name: recreate
  of: Project/lab
  born: true
  declare: {ProxmoxVM/one: {vmid: 201}, ProxmoxVM/two: {vmid: 202}}
  probe: [{do: *forget, set: {Project/lab: {recreate: null}}}, {do: [{deleteGuest: 201}, {deleteGuest: 202}]}]
  undo: [{set: {ProxmoxVM/one: &disposable {lifecycle.whenMissing: recreate}, ProxmoxVM/two: *disposable}}]
  keys:
    recreate: [[ProxmoxVM/one], '201:vmid', [ProxmoxVM/two], '202:vmid']

- name: release
  of: Project/lab
  born: true
  probe: [*both, {}]
  undo: [{set: {Project/lab: {release: [ProxmoxVM/one, ProxmoxVM/two]}}}]
  keys:
    release: [[ProxmoxVM/one], 'writes \S+/201/config$', [ProxmoxVM/two], 'writes \S+/202/config$']

- name: maxDeletes
  of: Project/lab
  declare: &records
    DnsZone/lab.test:
      nameservers: [ns.example.test.]
      records: [{name: one, type: A, value: 192.0.2.1}, {name: two, type: A, value: 192.0.2.2}]
  probe: &delete [{set: {DnsZone/lab.test: {records: null}}}]
  keys:
    maxDeletes: [1, 'one.lab.test', 2, 'exit 0', {default: 2}]

- name: suspend
  of: Project/lab
  declare: *records
  probe: *delete
  keys:
    suspend: [true, 'one.lab.test', false, 'exit 0', {default: 2}]

- name: drift
  of: Project/lab
  declare: {ProxmoxVM/db: &vm {vmid: 204, host: pve1, memory: 1GiB, tags: [ours], lifecycle: {restart: auto}}}
  probe: [{do: [{sim: [guests/204, {config: {memory: "512", tags: theirs}}]}]}]
  undo: [{set: {Project/lab: {drift: enforce}}}]
  keys:
    drift: [report, '204.tags=theirs', enforce, '204.memory=1024', {default: 'writes \S+/204/config( \S+/204/config)*$'}]

# The first of these is open for one minute in four years.
- name: windows
  of: Project/lab
  declare: {ProxmoxVM/db: *vm}
  probe: &restart [{set: {ProxmoxVM/db: {memory: 2GiB}}}]
  keys:
    windows: [[{schedule: 0 3 29 2 *, duration: 1m}], '204.memory=1024', [{schedule: "* * * * *", duration: 1h}], '204.memory=2048', {default: 2}]

- name: time zones
  of: Project/lab
  declare: {ProxmoxVM/db: *vm, Project/lab: {windows: [{schedule: 0 3 29 2 *, duration: 1m}]}}
  probe: [{set: {ProxmoxVM/db: {memory: 2GiB}}, run: [plan, -o, json]}]
  keys:
    windows.0.timeZone: [Asia/Tokyo, 'said …02-28.18:00', America/Lima, 'said …02-29.08:00', {default: 'said …02-29.03:00'}]

- name: recipients
  of: Project/lab
  probe: [{run: [encrypt, --armor]}]
  keys:
    recipients: [[$recipient1], readable by 1, [$recipient2], readable by 2, {default: exit 2}]

- name: renamedFrom
  of: Project/lab
  born: true
  declare: {ProxmoxVM/db: *vm}
  probe: [{set: {Project/lab: {/metadata.name: former, lifecycle.renamedFrom: [lab]}}}, {}]
  undo: [{set: {Project/lab: {lifecycle.renamedFrom: [former]}}}]
  keys:
    lifecycle.renamedFrom: [[former], '204.description=…v1 lab ', [another], '204.description=…v1 former ', {default: 2}]

- name: vars
  of: Project/lab
  declare: {ProxmoxVM/db: {vmid: 204, host: pve1, power: stopped, description: {expr: "vars.word | default('none')"}}}
  keys:
    vars.word: [one, '204.description=one', two, '204.description=two', {default: '204.description=none'}]

- name: include
  of: Project/lab
  born: true
  prepare:
    - file: [one/size.yaml, "{apiVersion: trueup/v1, kind: Profile, metadata: {name: size}, spec: {memory: 1GiB}}"]
    - file: [two/size.yaml, "{apiVersion: trueup/v1, kind: Profile, metadata: {name: size}, spec: {memory: 2GiB}}"]
    - file: [.git/HEAD, "ref: refs/heads/main"]
  declare: {ProxmoxVM/db: {vmid: 204, host: pve1, power: stopped, extends: [size]}}
  keys:
    include: [[../one], '204.memory=1024', [../two], '204.memory=2048', {unset: {refused: size}}]

- name: vmids
  of: Project/lab
  born: true
  declare: {ProxmoxVM/db: {host: pve1, power: stopped}}
  keys:
    vmids: [1000-1009, '100\d:vmid', 2000-2009, '200\d:vmid', {always: kept, unset: {refused: vmid}}]

- name: maintenance
  of: Project/lab
  declare: {ProxmoxVM/one: {vmid: 201, host: pve1, power: stopped}, ProxmoxVM/two: {vmid: 202, host: pve2, power: stopped}}
  keys:
    maintenance: [[pve1], '201:host=pve[23]', [pve2], '202:host=pve[13]', {default: '201:host=pve1 && 202:host=pve2'}]

- of: Project/lab
  shared: [backup]
  declare: {ProxmoxVM/db: {vmid: 204, host: pve1, clone: {from: debian-12-cloud}}}
  with: {one: local, two: shared, loss: {ProxmoxVM/db: {lifecycle.generation: 1}}}
