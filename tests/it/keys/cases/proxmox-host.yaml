- name: snippets
  of: ProxmoxFile/hook.sh
  born: true
  declare: {ProxmoxFile/hook.sh: {hosts: [pve1]}}
  keys:
    content: [snippets, 'snippet ', iso, null, {change: {refused: url}, unset: {refused: content}}]
    storage: [local, 'snippet hosts/', shared, 'snippet shared', {always: orphans, unset: {refused: storage}}]
    data: ['public:text one', 'snippet …text one', 'public:text two', 'snippet …text two', {unset: {refused: data}}]
    mode: ["0755", 'snippet … 755 ', "0600", 'snippet … 600 ', {default: 'snippet … 644 '}]

- name: places
  of: ProxmoxFile/image
  born: true
  needs: [second]
  declare: {ProxmoxFile/image: {content: iso, storage: local, url: "https://images.test/a.iso"}}
  keys:
    provider: [pve, 'volume …:iso/', pve-b, 'b/volume …:iso/', {default: 1, change: {refused: pve}}]
    hosts: [[pve1], 'volume …:iso/…host=pve1', [pve2], 'volume …:iso/…host=pve2', {always: orphans, unset: {refused: list the hosts}}]

- name: file names
  of: ProxmoxFile/image
  born: true
  declare: {ProxmoxFile/image: {content: iso, storage: shared, url: "https://images.test/a.iso"}}
  keys:
    fileName: [one.iso, 'volume …:iso/one.iso', two.iso, 'volume …:iso/two.iso', {default: 'volume …:iso/image-', always: orphans}]

- name: sources
  of: ProxmoxFile/image
  born: true
  declare: {ProxmoxFile/image: {content: iso, storage: shared}}
  keys:
    url: ["https://images.test/one.iso", 'volume …images.test/one', "https://images.test/two.iso", 'volume …images.test/two', {always: orphans, unset: {refused: url}}]
    sha256: [$sha256-1, 'volume …$sha256-1', $sha256-2, 'volume …$sha256-2', {always: orphans}]

- name: formats
  of: ProxmoxFile/image
  born: true
  declare: {ProxmoxFile/image: {content: import, storage: shared, url: "https://images.test/cloud.img"}}
  keys:
    format: [qcow2, 'volume …:import/image-\w+.qcow2', raw, 'volume …:import/image-\w+.raw', {always: orphans, unset: {refused: format}}]

- name: compression
  of: ProxmoxFile/image
  born: true
  declare: {ProxmoxFile/image: {content: iso, storage: shared, url: "https://images.test/download"}}
  keys:
    compression: [gz, 'volume …:iso/image-16e11b16', zst, 'volume …:iso/image-6fc31dca', {always: orphans}]

- name: the other checksum
  of: ProxmoxFile/image
  born: true
  declare: {ProxmoxFile/image: {content: iso, storage: shared, url: "https://images.test/a.iso"}}
  keys:
    sha512: [$sha512-1, 'volume …$sha512-1', $sha512-2, 'volume …$sha512-2', {always: orphans}]

- of: ProxmoxFile/hook
  shared: [ignore, dependsOn, adoptOnce, renamedFrom]
  prepare: [{file: [sim/hosts/pve1/local/snippets/theirs.sh, other]}]
  declare: {ProxmoxFile/hook: {content: snippets, storage: local, hosts: [pve1], fileName: hook.sh, data: old}}
  with: {key: data, field: data, next: new, old: snippet … old, new: snippet … new, other: {/metadata.name: theirs, fileName: theirs.sh}}

- name: forming
  of: ProxmoxCluster/lab
  born: true
  needs: [standalone]
  declare: {ProxmoxCluster/lab: {members: {pve1: {link0: 192.0.2.101}, pve2: {}}}}
  keys:
    name: [one, 'cluster=one', two, 'cluster=two', {always: {refused: cannot be renamed}}]
    primary: [pve1, 'cluster=one', pve2, null, {change: kept, unset: {refused: primary}}]
    confirmJoin: [[pve2], 'host pve2 \{', [], null, {always: kept}]
    members.pve2.link0: [192.0.2.102, 'host pve2 \{', 192.0.2.112, null, {always: kept, unset: {refused: same links}}]

- name: the second link
  of: ProxmoxCluster/lab
  born: true
  needs: [standalone]
  declare: {ProxmoxCluster/lab: {primary: pve1, members: {pve1: {link0: 192.0.2.101}}}}
  keys:
    members.pve1.link1: [198.51.100.101, 'cluster=lab', 198.51.100.111, null, {always: kept}]

# A cluster has no mark. One that has the name is the declared one, so there is nothing to adopt or to rename.
- name: provider and lifecycle
  of: ProxmoxCluster/lab
  born: true
  needs: [standalone, second]
  declare: {ProxmoxCluster/lab: {primary: pve1, members: {pve1: {}}}}
  keys:
    provider: [pve, 'b/cluster=null', pve-b, 'b/cluster=lab', {always: kept, change: applied}]
    lifecycle.adopt: [true, 'cluster=lab', false, null, {always: kept}]
    lifecycle.renamedFrom: [[former], 'cluster=lab', [another], null, {always: kept}]

- name: ignore
  of: ProxmoxCluster/lab
  born: true
  declare: {ProxmoxCluster/lab: {primary: pve1, members: {pve1: {}, pve2: {}, pve3: {}}}}
  probe: [{set: {ProxmoxCluster/lab: {name: other}}}]
  keys:
    lifecycle.ignore: [[name], exit 0, [], said …cannot be renamed, {default: 2}]

- name: dependsOn
  of: ProxmoxCluster/lab
  needs: [standalone]
  born: true
  declare:
    DnsZone/open.test: {nameservers: [ns.example.test.]}
    DnsZone/shut.test: {nameservers: [ns.example.test.]}
    ProxmoxCluster/lab: {primary: pve1, members: {pve1: {}}}
  probe:
    - set:
        ProxmoxCluster/lab: {members.pve2: {}, confirmJoin: [pve2]}
        DnsZone/shut.test: {kind: secondary, primaries: [192.0.2.1], nameservers: null}
      run: [plan]
  keys:
    lifecycle.dependsOn: [[DnsZone/shut.test], said …waits for DnsZone/shut.test, [DnsZone/open.test], null]
