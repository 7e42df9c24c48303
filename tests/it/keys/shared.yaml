# Cases that a kind takes with `shared: [...]`. `$it` is its resource and `$own` that resource's name. Under `with` it
# gives a `key` that can change, its name as a `field`, a `next` value, the signs `old` and `new`, and the `ids` of
# its objects.

ignore:
  born: true
  probe: [{set: {$it: {$key: $next}}}]
  keys:
    lifecycle.ignore: [[$field], $old, [], $new, {default: 2}]

dependsOn:
  born: true
  declare:
    DnsZone/open.test: {nameservers: [ns.example.test.]}
    DnsZone/shut.test: {nameservers: [ns.example.test.]}
  # An existing zone is never made a secondary, so this one is not in place.
  probe: [{set: {$it: {$key: $next}, DnsZone/shut.test: {kind: secondary, primaries: [192.0.2.1], nameservers: null}}}]
  keys:
    lifecycle.dependsOn: [[DnsZone/shut.test], $old, [DnsZone/open.test], $new, {default: 2}]

adopt:
  born: true
  probe: [{set: {$it: null, Project/lab: {release: $ids}}}, {}]
  undo: [{set: {$it: {lifecycle.adopt: true}}}]
  keys:
    lifecycle.adopt: [true, 'said …adopt…Applied|said …adopted', false, 'exit 2', {default: 2}]

# For what has no identity to prove, and so is never adopted twice under one number. `$other` turns the manifest into
# one for an object that was made by hand.
adoptOnce:
  born: true
  probe: [{set: {$it: $other}, run: [plan]}]
  keys:
    lifecycle.adopt: [true, 'said …1 to adopt', false, 'exit 2', {default: 2}]

renamedFrom:
  born: true
  probe: [{set: {$it: {/metadata.name: former, lifecycle.renamedFrom: [$own]}}}, {run: [plan, -o, json]}]
  undo: [{set: {$it: {lifecycle.renamedFrom: [former]}}}]
  keys:
    lifecycle.renamedFrom: [[former], 'said …"action": "rename"', [another], null]

# `$vanish` is what deletes the guest by hand.
whenMissing:
  born: true
  probe: [{do: $vanish, run: [plan]}]
  undo: [{set: {$it: {lifecycle.whenMissing: recreate}}}]
  keys:
    lifecycle.whenMissing: [recreate, 'said …without its data', report, 'said …1 missing', {default: 2}]

# `$loss` are the values that make the guest lose data. A backup goes to `$one` or to `$two`.
backup:
  born: true
  prepare: [{pve: [PUT, /storage/shared, {content: "backup,images,import,iso,rootdir,snippets,vztmpl"}]}]
  probe: [{set: $loss, run: [plan]}]
  keys:
    lifecycle.backup: [{storage: $one}, 'said …backed up to $one', {storage: $two}, 'said …backed up to $two']

# The keys of a rollout, which are `$at` a path in a Cluster. Checks go only to the bench's own servers.

waves:
  born: true
  declare:
    $it:
      template: {kind: ProxmoxVM, spec: {memory: 1GiB}}
      rollout: {soak: 0s}
      groups: [{name: cp, count: 4, first: {vmid: 201}}]
  probe: [{set: {$it: {template.spec.memory: 2GiB}}, run: [plan]}]
  keys:
    $at.maxUnavailable: [2, 'said … in 2 waves', 100%, 'said … in 1 wave', {default: 'said … in 4 waves'}]

hooks:
  born: true
  prepare: &commands
    - config:
        commands: {one: {run: [sh, -c, echo one >>log]}, two: {run: [sh, -c, echo two >>log]}, three: {run: [sh, -c, echo three >>log]}, never: {run: ["false"]}}
  declare: &node
    $it:
      template: &template {kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}, memory: 1GiB, nics: {net0: {bridge: vmbr0}}}}
      rollout: {soak: 0s, timeout: 2s}
      groups: &groups [{name: cp, count: 1, first: {vmid: 201, address: 127.0.0.1/8}}]
  probe: &restart [{set: {$it: {template.spec.memory: 2GiB}}}]
  keys:
    $at.before: [[one], 'log one', [two], 'log two']
    $at.after: [[three], 'log …three$', [three, one], 'log …three one$']

soak:
  born: true
  declare: {$it: {template: *template, groups: *groups}}
  probe: [{set: {$it: {template.spec.memory: 2GiB}}, run: [plan]}]
  keys:
    $at.soak: [5s, 'said …running for 5s', 2m, 'said …running for 2m', {default: 'said …running for 30s'}]

timeout:
  born: true
  prepare: *commands
  declare: {$it: {template: *template, rollout: {soak: 0s, timeout: 1200ms}, groups: *groups}}
  probe: [{set: {$it: {template.spec.memory: 2GiB, rollout.health: [{command: never}]}}}]
  keys:
    $at.timeout: [1s, 'said …healthy within 1s[^ ]', 500ms, 'said …healthy within 500ms', {default: 'said …healthy within 1s 200ms'}]

onFailure:
  born: true
  declare: *node
  probe: [{set: {$it: {template.spec.memory: 2GiB, groups.0.first.address: 127.0.0.2/8}}, run: [plan]}]
  keys:
    $at.onFailure: [rollback, 'said …a rollback cannot undo', halt, null]

network checks:
  born: true
  declare: *node
  probe: *restart
  keys:
    $at.health:
      - [{tcp: $tcp1}, {http: {port: $web1, path: /503, status: 503}}, {https: {port: $tls1, path: /one, status: 200}}]
      - tcp1 && web1 GET /503 && tls1 GET /one && exit 0
      - [{tcp: $tcp2}, {http: {port: $web2, path: /two, status: 200}}, {https: {port: $tls2, path: /503, status: [200, 503]}}]
      - tcp2 && web2 GET /two && tls2 GET /503 && exit 0

command checks:
  born: true
  prepare: *commands
  declare: *node
  probe: *restart
  keys:
    $at.health: [[{command: one}], log one, [{command: two}], log two]

agent checks:
  born: true
  declare: *node
  probe: [{do: [{sim: [guests/201, {agentSilent: true}]}], set: {$it: {template.spec.memory: 2GiB}}}]
  undo: [{do: [{sim: [guests/201, {agentSilent: false}]}]}]
  keys:
    $at.health: [[{agent: true}], said …fails the check `agent`, [{agent: false}], exit 0, {default: 2, change: {refused: checks nothing}}]

kubernetes:
  born: true
  prepare: &kubeconfigs
    - file: [one, "{current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: 'http://127.0.0.1:$web1'}}]}"]
    - file: [two, "{current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: 'http://127.0.0.1:$web2'}}]}"]
    - config: {providers.one: {type: kubernetes, kubeconfig: one}, providers.two: {type: kubernetes, kubeconfig: two}}
  declare: *node
  probe: [{set: {$it: {template.spec.memory: 2GiB}}, run: [plan]}]
  keys:
    $at.kubernetes: [one, 'web1 GET /api/v1/nodes && said …kubernetes one', two, 'web2 GET /api/v1/nodes && said …kubernetes two']

forced drain:
  born: true
  prepare:
    - file: [pod, "{current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: 'http://127.0.0.1:$web1/pod'}}]}"]
    - config: {providers.k8s: {type: kubernetes, kubeconfig: pod}}
  declare: {$it: {template: *template, rollout: {soak: 0s, kubernetes: k8s}, groups: *groups}}
  probe: *restart
  keys:
    $at.drain.force: [true, 'web1 POST …/pods/bare/eviction && exit 0', false, 'said …the pod default/bare && exit 2', {default: 2}]

readiness:
  born: true
  prepare: *kubeconfigs
  declare: *node
  probe: [{set: {$it: {template.spec.memory: 2GiB}}, run: [plan]}]
  keys:
    $at.health: [[{kubernetes: one}], 'web1 GET /api/v1/nodes', [{kubernetes: two}], 'web2 GET /api/v1/nodes']

# For the datacenter's kinds. `$old` is a sign of the object itself.

provider:
  born: true
  needs: [second]
  keys:
    provider: [pve, $old, pve-b, b/$old, {default: 1, change: {refused: pve}}]

# What holds no data is known by its id alone, so a former name has nothing to say.
formerNames:
  born: true
  keys:
    lifecycle.renamedFrom: [[former], $old, [another], null, {always: kept}]

# `$named` is the start of the lines about an object, before its name.
name:
  born: true
  keys:
    name: [first, $namedfirst, second, $namedsecond, {default: $named$own}]

# A list of rules is `$at` a path, and its lines begin with `$list`.
rules:
  declare: &named
    ProxmoxFirewall/lab: {aliases: {one: 203.0.113.1, two: 203.0.113.2}}
    ProxmoxIpSet/one: {}
    ProxmoxIpSet/two: {}
    Cluster/one: &selectable
      template: {kind: ProxmoxVM, spec: {power: stopped, cloudInit: {storage: shared}, nics: {net0: {bridge: vmbr0}}}}
      groups: [{name: a, count: 1, first: {vmid: 701, address: 192.0.2.71/24}}, {name: b, count: 1, first: {vmid: 702, address: 192.0.2.72/24}}]
    Cluster/two:
      <<: *selectable
      groups: [{name: b, count: 1, first: {vmid: 703, address: 192.0.2.73/24}}]
  keys:
    $at:
      - - {direction: in, action: accept, protocol: tcp, port: [80, 8000-8100], sourcePort: 1, log: info, description: one}
        - {direction: in, action: accept, macro: http, enabled: false}
        - {direction: in, action: accept, protocol: icmp, icmpType: echo-request}
        - {direction: in, action: accept, source: [{ipSet: one}], destination: [{alias: one}]}
        - {direction: in, action: accept, source: [{alias: one}], destination: [{ipSet: one}]}
        - {direction: in, action: accept, source: [{cluster: one, group: a}], destination: [{cluster: one, group: a}]}
        - {direction: in, action: accept, source: [{labels: {trueup/group: a}}], destination: [{name: one-a-1}]}
        - {direction: in, action: accept, source: [{name: one-a-1}], destination: [{labels: {trueup/group: a}}]}
      - >-
        $list.0 action=ACCEPT comment=one dport=80,8000:8100 enable=1 log=info proto=tcp sport=1 type=in
        && $list.1 action=ACCEPT enable=0 macro=HTTP && $list.2 …icmp-type=echo-request
        && $list.3 …dest=dc/one …source=.dc/one && $list.4 …dest=.dc/one …source=dc/one
        && $list.5 …dest=192.0.2.71 …source=192.0.2.71 && $list.6 …dest=192.0.2.71 …source=192.0.2.71
        && $list.7 …dest=192.0.2.71 …source=192.0.2.71
      - - {direction: out, action: drop, protocol: udp, port: 53, sourcePort: 2, log: debug, description: two}
        - {direction: in, action: accept, macro: DNS, enabled: true}
        - {direction: in, action: accept, protocol: icmp, icmpType: echo-reply}
        - {direction: in, action: accept, source: [{ipSet: two}], destination: [{alias: two}]}
        - {direction: in, action: accept, source: [{alias: two}], destination: [{ipSet: two}]}
        - {direction: in, action: accept, source: [{cluster: two, group: b}], destination: [{cluster: two, group: b}]}
        - {direction: in, action: accept, source: [{labels: {trueup/group: b}}], destination: [{name: one-b-1}]}
        - {direction: in, action: accept, source: [{name: one-b-1}], destination: [{labels: {trueup/group: b}}]}
      - >-
        $list.0 action=DROP comment=two dport=53 enable=1 log=debug proto=udp sport=2 type=out
        && $list.1 action=ACCEPT enable=1 macro=DNS && $list.2 …icmp-type=echo-reply
        && $list.3 …dest=dc/two …source=.dc/two && $list.4 …dest=.dc/two …source=dc/two
        && $list.5 …dest=192.0.2.73 …source=192.0.2.73 && $list.6 …dest=192.0.2.72 …source=192.0.2.72,192.0.2.73
        && $list.7 …dest=192.0.2.72,192.0.2.73 …source=192.0.2.72

groupRules:
  declare: {ProxmoxSecurityGroup/one: {}, ProxmoxSecurityGroup/two: {}}
  keys:
    $at: [[{group: one, interface: net0}], '$list.0 action=one …iface=net0', [{group: two, interface: net1}], '$list.0 action=two …iface=net1']

# An IP set's entries.
entries:
  declare: *named
  keys:
    $at:
      - [{alias: one}, {cluster: one, group: a}, 198.51.100.0/28]
      - $list.dc/one$mark && $list.192.0.2.71$mark && $list.198.51.100.0/28$mark
      - [{alias: two}, {cluster: two, group: b}]
      - $list.dc/two$mark && $list.192.0.2.73$mark

entriesOfGuests:
  declare: *named
  keys:
    $at:
      - [{name: one-a-1}, {labels: {trueup/cluster: two}}]
      - $list.192.0.2.71$mark && $list.192.0.2.73$mark
      - [{name: one-b-1}, {labels: {trueup/group: a}}]
      - $list.192.0.2.72$mark && $list.192.0.2.71$mark

# A list of guests, whose line begins with `$list`.
guests:
  born: true
  prepare:
    - sim: [guests, [{vmid: 801, host: pve1, type: qemu, config: {name: theirs}}, {vmid: 802, host: pve1, type: qemu, config: {name: theirs}}]]
    - pve: [POST, /cluster/ha/resources, {sid: "vm:801", state: ignored}]
    - pve: [POST, /cluster/ha/resources, {sid: "vm:802", state: ignored}]
  declare:
    Cluster/one: &underHa
      template: {kind: ProxmoxVM, spec: {power: stopped, ha: true}}
      groups: [{name: a, count: 1, first: {vmid: 701}}, {name: b, count: 1, first: {vmid: 702}}, {name: c, count: 2, first: {vmid: 703}}]
    Cluster/two:
      <<: *underHa
      groups: [{name: d, count: 1, first: {vmid: 705}}, {name: e, count: 1, first: {vmid: 706}}]
  keys:
    $at:
      - [{cluster: one, group: a}, {labels: {trueup/group: b}}, {name: one-c-1}, {vmid: 801}]
      - $list=(vm:)?701,(vm:)?702,(vm:)?703,(vm:)?801$
      - [{cluster: two, group: d}, {labels: {trueup/group: e}}, {name: one-c-2}, {vmid: 802}]
      - $list=(vm:)?704,(vm:)?705,(vm:)?706,(vm:)?802$
      - {unset: $unset}

# The options of the guest `$vmid`'s firewall, and its replication.
guestFirewall:
  keys:
    firewall.enabled: [true, firewalls.$vmid.options.enable=1, false, null]
    firewall.policyIn: [drop, firewalls.$vmid.options.policy_in=DROP, accept, firewalls.$vmid.options.policy_in=ACCEPT]
    firewall.policyOut: [reject, firewalls.$vmid.options.policy_out=REJECT, accept, firewalls.$vmid.options.policy_out=ACCEPT]
    firewall.dhcp: [true, firewalls.$vmid.options.dhcp=1, false, firewalls.$vmid.options.dhcp=0]
    firewall.ndp: [true, firewalls.$vmid.options.ndp=1, false, firewalls.$vmid.options.ndp=0]
    firewall.routerAdvertisements: [true, firewalls.$vmid.options.radv=1, false, null]
    firewall.macFilter: [false, firewalls.$vmid.options.macfilter=0, true, null]
    firewall.ipFilter: [true, firewalls.$vmid.options.ipfilter=1, false, null]
    firewall.logIn: [info, firewalls.$vmid.options.log_level_in=info, debug, firewalls.$vmid.options.log_level_in=debug]
    firewall.logOut: [info, firewalls.$vmid.options.log_level_out=info, debug, firewalls.$vmid.options.log_level_out=debug]

replication:
  declare: {ProxmoxStorage/tank: {type: zfspool, pool: tank, content: [images, rootdir]}}
  keys:
    replication:
      - [{target: pve2, schedule: "*/5", rate: 10, enabled: false, description: one}]
      - replication.…target=pve2 && replication.…schedule=./5 && replication.…rate=10 && replication.…disable=1 && replication.…comment=one
      - [{target: pve3, schedule: hourly, rate: 2.5, enabled: true, description: two}]
      - replication.…target=pve3 && replication.…schedule=hourly && replication.…rate=2.5 && replication.…comment=two

# The settings of a VM's disk, which is `$at` a path and whose line begins with `$line`.
tuning:
  keys:
    $at.replicate: [false, '$line=…replicate=0', true, null]
    $at.aio: [threads, '$line=…aio=threads', io_uring, '$line=…aio=io_uring']
    $at.serial: [one, '$line=…serial=one', two three, '$line=…serial=two%20three']
    $at.wwn: ["0x5000c500a1b2c3d4", '$line=…wwn=0x5000c500a1b2c3d4', "0x5000c500a1b2c3d5", '$line=…wwn=0x5000c500a1b2c3d5']

throttles:
  keys:
    $at.throttle:
      - {mbps: 10, mbpsBurst: 20, iops: 100, iopsBurst: 200}
      - $line=…mbps=10 && $line=…mbps_max=20 && $line=…iops=100 && $line=…iops_max=200
      - {mbps: 1.5, mbpsBurst: 30, iops: 300, iopsBurst: 400}
      - $line=…mbps=1.5 && $line=…mbps_max=30 && $line=…iops=300 && $line=…iops_max=400

throttles by direction:
  keys:
    $at.throttle:
      - {mbpsRead: 11, mbpsWrite: 12, mbpsReadBurst: 13, mbpsWriteBurst: 14, iopsRead: 15, iopsWrite: 16, iopsReadBurst: 17, iopsWriteBurst: 18}
      - >-
        $line=…mbps_rd=11 && $line=…mbps_wr=12 && $line=…mbps_rd_max=13 && $line=…mbps_wr_max=14
        && $line=…iops_rd=15 && $line=…iops_wr=16 && $line=…iops_rd_max=17 && $line=…iops_wr_max=18
      - {mbpsRead: 21, mbpsWrite: 22, mbpsReadBurst: 23, mbpsWriteBurst: 24, iopsRead: 25, iopsWrite: 26, iopsReadBurst: 27, iopsWriteBurst: 28}
      - >-
        $line=…mbps_rd=21 && $line=…mbps_wr=22 && $line=…mbps_rd_max=23 && $line=…mbps_wr_max=24
        && $line=…iops_rd=25 && $line=…iops_wr=26 && $line=…iops_rd_max=27 && $line=…iops_wr_max=28

# Only a new guest is owed them, so the probe destroys `$it`, and makes it again. `$id` is its entry under `destroy`.
created:
  born: true
  prepare: *commands
  probe: [{set: {$it: null, Project/lab: {destroy: [$id]}}}, {}]
  keys:
    $at: [[one], 'log one$', [two, three], 'log two three$']
