- name: settings
  of: ProxmoxContainer/ct
  prepare: &prepare
    - pve: [POST, /pools, {poolid: one}]
    - pve: [POST, /pools, {poolid: two}]
    - sim: [volumes, {volid: "shared:vztmpl/one.tar.xz", size: 1024}]
    - sim: [volumes, {volid: "shared:vztmpl/two.tar.xz", size: 1024}]
  declare:
    ProxmoxContainer/ct:
      <<: &bare {vmid: 400, host: pve1, osTemplate: &template {volume: "shared:vztmpl/one.tar.xz"}, rootfs: &rootfs {storage: shared, size: 1GiB}}
      lifecycle: {restart: auto}
      nics: {net0: {bridge: vmbr0}, net2: {bridge: vmbr0, address: 198.51.100.5/24}}
      mounts: {mp0: {path: /srv, storage: shared, size: 1GiB}}
  keys:
    tags: [[a, b], '400.tags=a;b$', [c], '400.tags=c$']
    pool: [one, '400:pool=one', two, '400:pool=two']
    onBoot: [true, '400.onboot=1', false, null]
    startup.order: [1, '400.startup=(.*order=)?1(,|$)', 2, '400.startup=(.*order=)?2(,|$)']
    startup.up: [10s, '400.startup=…up=10', 1m, '400.startup=…up=60']
    startup.down: [20s, '400.startup=…down=20', 2m, '400.startup=…down=120']
    protection: [false, null, true, '400.protection=1']
    memory: [1GiB, '400.memory=1024', 256, '400.memory=256']
    swap: [0, '400.swap=0', 1GiB, '400.swap=1024']
    options.cpuunits: [200, '400.cpuunits=200', 300, '400.cpuunits=300']
    hostname: [one, '400.hostname=one', two.lab.test, '400.hostname=two.lab.test', {default: '400.hostname=ct'}]
    osType: [gentoo, '400.ostype=gentoo', nixos, '400.ostype=nixos', {unset: kept}]
    cpu.cores: [2, '400.cores=2', 3, '400.cores=3']
    cpu.limit: [1, '400.cpulimit=1', 4, '400.cpulimit=4']
    nameservers: [[192.0.2.53], '400.nameserver=192.0.2.53$', [192.0.2.54, 192.0.2.53], '400.nameserver=192.0.2.54 192.0.2.53']
    searchDomains: [[one.test], '400.searchdomain=one.test', [two.test], '400.searchdomain=two.test']
    features.nesting: [true, '400.features=…nesting=1', false, null]
    nics.net0.name: [lan, '400.net0=…name=lan', wan, '400.net0=…name=wan', {default: '400.net0=…name=eth0', unset: kept}]
    nics.net0.mac: ["02:00:5E:10:00:01", '400.net0=…5E:10:00:01', "02:00:5E:10:00:02", '400.net0=…5E:10:00:02', {unset: kept}]
    nics.net0.vlan: [5, '400.net0=…tag=5', 6, '400.net0=…tag=6']
    nics.net0.mtu: [1400, '400.net0=…mtu=1400', 1300, '400.net0=…mtu=1300']
    nics.net0.rate: [12.5, '400.net0=…rate=12.5', 100, '400.net0=…rate=100']
    nics.net0.firewall: [true, '400.net0=…firewall=1', false, null]
    nics.net0.address: [192.0.2.5/24, '400.net0=…ip=192.0.2.5/24', [dhcp, "2001:db8::5/64"], '400.net0=…ip6=2001:db8::5/64']
    nics.net1.bridge: [vmbr1, '400.net1=…bridge=vmbr1', vmbr2, '400.net1=…bridge=vmbr2']
    nics.net2.gateway: [198.51.100.1, '400.net2=…gw=198.51.100.1', 198.51.100.2, '400.net2=…gw=198.51.100.2']
    mounts.mp0.backup: [true, '400.mp0=…backup=1', false, null]
    mounts.mp0.readOnly: [false, null, true, '400.mp0=…ro=1']

- name: what reaches into the host
  of: ProxmoxContainer/ct
  prepare: &allowed
    - sim: [volumes, {volid: "shared:vztmpl/one.tar.xz", size: 1024}]
    - config: {providers.pve.allow: [snippets, hookScripts, bindMounts, privilegedContainers, containerFeatures]}
  declare:
    ProxmoxFile/one.sh: &hook {content: snippets, storage: local, hosts: [pve1], data: "#!/bin/sh", mode: "0755"}
    ProxmoxFile/two.sh: *hook
    ProxmoxContainer/ct: {<<: *bare, lifecycle: {restart: auto}, bindMounts: {mp1: {hostPath: /srv/a, path: /a}}}
  keys:
    hookScript.ref: [one.sh, '400.hookscript=local:snippets/one.sh', two.sh, '400.hookscript=local:snippets/two.sh']
    features.keyctl: [true, '400.features=…keyctl=1', false, null]
    features.fuse: [false, null, true, '400.features=…fuse=1']
    features.mknod: [true, '400.features=…mknod=1', false, null]
    features.mount: [[nfs], '400.features=…mount=nfs(,|$)', [cifs, nfs], '400.features=…mount=cifs;nfs']
    bindMounts.mp1.readOnly: [true, '400.mp1=…ro=1', false, null]
    bindMounts.mp2: [{hostPath: /srv/one, path: /b}, '400.mp2=/srv/one,mp=/b', {hostPath: /srv/two, path: /c}, '400.mp2=/srv/two,mp=/c']

- name: hook scripts by volume
  of: ProxmoxContainer/ct
  prepare: *prepare
  declare:
    ProxmoxFile/one.sh: *hook
    ProxmoxFile/two.sh: *hook
    ProxmoxContainer/ct: {<<: *bare, lifecycle: {dependsOn: [ProxmoxFile/one.sh, ProxmoxFile/two.sh]}}
  keys:
    hookScript.volume: ["local:snippets/one.sh", '400.hookscript=…one.sh', "local:snippets/two.sh", '400.hookscript=…two.sh']
    power: [running, '400:running=true', stopped, '400:running=false', {default: 1, unset: kept}]

- name: vars
  of: ProxmoxContainer/ct
  prepare:
    - sim: [volumes, {volid: "shared:vztmpl/one.tar.xz", size: 1024}]
    - file: [project/notes.j2, "{{ vars.word | default('none') }}"]
  declare: {ProxmoxContainer/ct: {<<: *bare, description: {template: notes.j2}}}
  keys:
    vars.word: [one, '400.description=one', two, '400.description=two', {default: '400.description=none'}]
    ha: [true, 'ha=…400', false, null]

- name: identity
  of: ProxmoxContainer/ct
  born: true
  needs: [second]
  prepare: *prepare
  declare: {ProxmoxContainer/ct: {osTemplate: *template, rootfs: *rootfs, lifecycle: {restart: auto}}}
  keys:
    provider: [pve, '400:vmid', pve-b, 'b/400:vmid', {default: 1, change: {refused: pve}}]
    vmid: [400, '400:vmid', 401, '401:vmid', {change: {refused: "400"}, unset: {refused: vmid}}]
    host: [pve1, '400:host=pve1', pve3, '400:host=pve3', {unset: kept}]

- name: volumes
  of: ProxmoxContainer/ct
  born: true
  prepare: *prepare
  declare: {ProxmoxContainer/ct: {vmid: 400, power: stopped}}
  keys:
    hosts: [[pve2], '400:host=pve2', [pve3], '400:host=pve3', {unset: kept}]
    osTemplate.volume: ["shared:vztmpl/one.tar.xz", '400:osTemplate=…one', "shared:vztmpl/two.tar.xz", '400:osTemplate=…two', {always: kept, unset: {refused: osTemplate}}]
    rootfs.storage: [shared, '400.rootfs=shared:', local-lvm, '400.rootfs=local-lvm:', {unset: {refused: storage}}]
    rootfs.size: [1GiB, '400.rootfs=…size=1G', 2GiB, '400.rootfs=…size=2G', {unset: {refused: size}, revert: {refused: shrink}}]
    mounts.mp0.path: [/one, '400.mp0=…mp=/one', /two, '400.mp0=…mp=/two', {unset: {refused: path}}]
    mounts.mp0.storage: [local-lvm, '400.mp0=local-lvm:', shared, '400.mp0=shared:', {unset: {refused: storage}}]
    mounts.mp0.size: [3GiB, '400.mp0=…size=3G', 4GiB, '400.mp0=…size=4G', {unset: {refused: size}, revert: {refused: shrink}}]
    mounts.mp1: [{path: /a, storage: shared, size: 1GiB}, '400.mp1=…mp=/a', {path: /b, storage: shared, size: 1GiB}, '400.mp1=…mp=/b', {unset: orphans}]

- name: what counts at creation
  of: ProxmoxContainer/ct
  born: true
  prepare: *allowed
  declare:
    ProxmoxFile/first: {content: vztmpl, storage: shared, url: "https://images.test/first.tar.xz"}
    ProxmoxFile/second: {content: vztmpl, storage: shared, url: "https://images.test/second.tar.xz"}
    ProxmoxContainer/ct: {vmid: 400, host: pve1, rootfs: *rootfs}
  keys:
    description: ['public:notes one', '400.description=notes one', 'public:notes two', '400.description=notes two']
    osTemplate.ref: [first, '400:osTemplate=…first', second, '400:osTemplate=…second', {always: kept, unset: {refused: osTemplate}}]
    unprivileged: [false, null, true, '400.unprivileged=1', {always: {held: unprivileged}}]
    password: ['text:first-word', '400:password=first-word', 'text:second-word', '400:password=second-word', {always: {held: password}, unset: kept}]

- name: keys, with no SSH to the host
  of: ProxmoxContainer/ct
  born: true
  prepare: *prepare
  declare: {ProxmoxContainer/ct: *bare}
  keys:
    sshKeys: [['public:$sshKey alice'], '400:sshKeys=…alice', ['public:$sshKey bob'], '400:sshKeys=…bob', {always: {held: sshKeys}}]

- name: first boot
  of: ProxmoxContainer/ct
  born: true
  needs: [ssh]
  prepare: *prepare
  declare: {ProxmoxContainer/ct: *bare}
  keys:
    firstBoot: [['public:echo first-word'], '400:commands=…first-word', ['public:echo second-word'], '400:commands=…second-word', {always: {held: firstBoot}, unset: kept}]

- name: names in DNS
  of: ProxmoxContainer/ct
  born: true
  needs: [second]
  prepare:
    - sim: [volumes, {volid: "shared:vztmpl/one.tar.xz", size: 1024}]
    - dns: [POST, /zones, {name: one.test., kind: Native}]
    - dns: [POST, /zones, {name: two.test., kind: Native}]
    - dns: [POST, /zones, {name: 2.0.192.in-addr.arpa., kind: Native}]
  declare:
    ProxmoxContainer/ct:
      <<: *bare
      nics: {net0: {bridge: vmbr0, address: 192.0.2.5/24}, net1: {bridge: vmbr0, address: 192.0.2.6/24}}
  keys:
    dns.zone: [one.test, '(b/)?ct.one.test. \d+ A', two.test, '(b/)?ct.two.test. \d+ A', {unset: {refused: zone}}]
    dns.provider: [dns-b, 'b/ct…test. \d+ A', dns, 'ct…test. \d+ A', {default: 2, change: {refused: to move it}, unset: {refused: to move it}}]
    dns.ttl: [60, '(b/)?ct…test. 60 A', 2m, '(b/)?ct…test. 120 A', {default: '(b/)?ct…test. 3600 A'}]
    dns.ptr: [true, '(b/)?\d.2.0.192.in-addr.arpa. \d+ PTR ct', false, null]
    dns.nic: [net1, '(b/)?ct… A 192.0.2.6', net0, '(b/)?ct… A 192.0.2.5', {default: 2}]

- of: ProxmoxContainer/ct
  shared: [ignore, dependsOn, adopt, renamedFrom, whenMissing]
  prepare: *prepare
  # Its MAC address is what proves that it is the same one.
  declare: {ProxmoxContainer/ct: {<<: *bare, tags: [old], nics: {net0: {bridge: vmbr0}}}}
  with: {key: tags, field: tags, next: [new], old: 400.tags=old, new: 400.tags=new, ids: [ProxmoxContainer/ct], vanish: [{deleteGuest: 400}]}

- name: stopOnDestroy
  of: ProxmoxContainer/ct
  born: true
  prepare: *prepare
  declare: {ProxmoxContainer/ct: *bare}
  probe: [{set: {ProxmoxContainer/ct: null, Project/lab: {destroy: [ProxmoxContainer/ct]}}}]
  keys:
    lifecycle.stopOnDestroy: [true, 'writes …status/stop', false, 'writes …status/shutdown', {default: 2}]

- name: restart
  of: ProxmoxContainer/ct
  born: true
  prepare: *prepare
  declare: {ProxmoxContainer/ct: {<<: *bare, nameservers: [192.0.2.53]}}
  probe: [{set: {ProxmoxContainer/ct: {nameservers: [192.0.2.54]}}}]
  keys:
    lifecycle.restart: [auto, '400.nameserver=192.0.2.54', manual, '400:pending=…192.0.2.54', {default: 2}]

- name: generation
  of: ProxmoxContainer/ct
  born: true
  prepare: *prepare
  declare: {ProxmoxContainer/ct: *bare}
  keys:
    lifecycle.generation: [1, '400.description=… gen=1 ', 2, 'history=…"400":\{"creates":2,', {unset: kept, revert: kept}]

- name: devices and raw lines
  of: ProxmoxContainer/ct
  needs: [ssh]
  prepare:
    - sim: [volumes, {volid: "shared:vztmpl/one.tar.xz", size: 1024}]
    - config: {providers.pve.allow: [rawDevices, rawLxc]}
  declare: {ProxmoxContainer/ct: {<<: *bare, lifecycle: {restart: auto}, devices: {dev0: {path: /dev/net/tun}}}}
  keys:
    devices.dev0.mode: ["0660", '400.dev0=…mode=0660', "0600", '400.dev0=…mode=0600']
    devices.dev0.uid: [1000, '400.dev0=…uid=1000', 33, '400.dev0=…uid=33']
    devices.dev0.gid: [44, '400.dev0=…gid=44', 104, '400.dev0=…gid=104']
    devices.dev0.readOnly: [true, '400.dev0=…deny-write=1', false, null]
    devices.dev1.path: [/dev/dri/card0, '400.dev1=…/dev/dri/card0', /dev/fuse, '400.dev1=…/dev/fuse']
    lxc: ['public:lxc.prlimit.nofile: 1000', '400:rawLines=…"1000"', 'public:lxc.prlimit.nofile = 2000', '400:rawLines=…"2000"']

- of: ProxmoxContainer/ct
  shared: [created]
  prepare: *prepare
  declare: {ProxmoxContainer/ct: {<<: *bare, nics: {net0: {bridge: vmbr0, address: dhcp}}}}
  with: {at: lifecycle.hooks.created, id: ProxmoxContainer/ct}

- of: ProxmoxContainer/ct
  shared: [backup]
  prepare: *prepare
  declare: {ProxmoxContainer/ct: *bare}
  with: {one: local, two: shared, loss: {ProxmoxContainer/ct: {lifecycle.generation: 1}}}
