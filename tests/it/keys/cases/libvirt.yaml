- name: settings
  of: LibvirtPool/store
  born: true
  needs: [libvirt, second]
  declare: {LibvirtPool/store: {}}
  keys:
    provider: [kvm, 'pool one', kvm-b, 'b/pool one', {default: 1, change: {refused: kvm}}]
    name: [one, 'pool one', two, 'pool two', {always: {refused: one}}]
    path: [/var/lib/libvirt/one, 'pool …<path>/var/lib/libvirt/one', /var/lib/libvirt/two, 'pool …<path>/var/lib/libvirt/two', {always: {refused: path}}]
    autostart: [false, 'pool …Autostart: no', true, 'pool …Autostart: yes', {default: 2}]

- name: someone else's
  of: LibvirtPool/theirs
  born: true
  needs: [libvirt]
  prepare: [{virsh: pool-define-as theirs dir --target /var/lib/libvirt/theirs; pool-build theirs; pool-start theirs}]
  declare: {LibvirtPool/theirs: {}, LibvirtVolume/data: {pool: theirs, size: 1MiB}}
  keys:
    existing: [true, 'file theirs/data', false, 'secret …for pool theirs', {always: {refused: path}}]

- of: LibvirtPool/store
  shared: [ignore, dependsOn, adopt, renamedFrom]
  needs: [libvirt]
  declare: {LibvirtPool/store: {name: store, path: /var/lib/libvirt/store, autostart: true}}
  with: {key: autostart, field: autostart, next: false, old: "pool …Autostart: yes", new: "pool …Autostart: no", ids: [LibvirtPool/store]}

- name: blank
  of: LibvirtVolume/data
  born: true
  needs: [libvirt, second]
  declare:
    LibvirtPool/store: &store {path: /var/lib/libvirt/store}
    LibvirtPool/other: &other {path: /var/lib/libvirt/other}
    LibvirtVolume/data: {}
  keys:
    provider: [kvm, 'file ', kvm-b, 'b/file ', {default: 1, change: {refused: kvm}}]
    pool: [store, 'file store/', other, 'file other/', {change: {refused: already exists}, unset: {refused: pool}}]
    name: [one, 'file \w+/one', two, 'file \w+/two', {always: {refused: one}}]
    format: [raw, "file …format type='raw'", qcow2, "file …format type='qcow2'", {always: {refused: format}}]
    size: [1MiB, 'file …>1048576</capacity', 2MiB, 'file …>2097152</capacity', {unset: {refused: size}, revert: {refused: shrink}}]

- name: downloads
  of: LibvirtVolume/data
  born: true
  needs: [libvirt]
  declare: &image {LibvirtPool/store: *store, LibvirtVolume/data: {pool: store}}
  keys:
    source:
      - {url: "http://127.0.0.1:$web1/1.raw", sha256: $sha256-1}
      - 'file …>1048576</capacity'
      - {url: "http://127.0.0.1:$web2/2.raw", sha256: $sha256-2}
      - 'file …>2097152</capacity'
      - {always: orphans, unset: {refused: size}}

- name: files
  of: LibvirtVolume/data
  born: true
  needs: [libvirt]
  declare: *image
  keys:
    source:
      - {file: $image1, sha512: $sha512-1}
      - 'file …>1048576</capacity'
      - {file: $image2, sha512: $sha512-2}
      - 'file …>2097152</capacity'
      - {always: orphans, unset: {refused: size}}

- name: compressed files
  of: LibvirtVolume/data
  born: true
  needs: [libvirt]
  declare: *image
  keys:
    source:
      - {file: $packed1, sha256: $packedSum1, compression: gz}
      - 'file …>1048576</capacity'
      - {file: $packed2, sha256: $packedSum2, compression: xz}
      - 'file …>2097152</capacity'
      - {always: orphans, unset: {refused: size}}

# A volume only grows, so the one that has grown is destroyed and made again.
- of: LibvirtVolume/data
  shared: [ignore, dependsOn]
  needs: [libvirt]
  declare: &blank {LibvirtPool/store: *store, LibvirtVolume/data: {pool: store, name: data, size: 1MiB}}
  undo: [{set: {LibvirtVolume/data: null, Project/lab: {destroy: [LibvirtVolume/data]}}}]
  with: {key: size, field: size, next: 2MiB, old: file …>1048576</capacity, new: file …>2097152</capacity}

- of: LibvirtVolume/data
  shared: [adoptOnce, renamedFrom]
  needs: [libvirt]
  prepare:
    - {virsh: pool-define-as theirs dir --target /var/lib/libvirt/theirs; pool-build theirs; pool-start theirs}
    - {virsh: vol-create-as theirs made 1M --format qcow2}
  declare: {<<: *blank, LibvirtPool/theirs: {path: /var/lib/libvirt/theirs, lifecycle: {adopt: true}}}
  with: {other: {/metadata.name: theirs, pool: theirs, name: made}}

- name: settings
  of: LibvirtNetwork/lan
  needs: [libvirt]
  declare: {LibvirtNetwork/lan: &lan {cidr: 198.51.100.0/24, dhcp: true}}
  keys:
    mode: [route, "network …mode='route'", isolated, null, {default: "network …mode='nat'"}]
    bridge: [one0, "network …bridge name='one0'", two0, "network …bridge name='two0'", {unset: kept}]
    cidr6: ["2001:db8:1::/64", 'network …2001:db8:1::1', "2001:db8:2::/64", 'network …2001:db8:2::1']
    dhcpRange:
      - {start: 198.51.100.100, end: 198.51.100.150}
      - "network …start='198.51.100.100' end='198.51.100.150'"
      - {start: 198.51.100.110, end: 198.51.100.160}
      - "network …start='198.51.100.110' end='198.51.100.160'"
      - default: "network …start='198.51.100.2' end='198.51.100.254'"
    reservations.db:
      - {mac: "02:00:5E:10:00:01", address: 198.51.100.9}
      - "network …00:01' name='db' ip='198.51.100.9'"
      - {mac: "02:00:5E:10:00:02", address: 198.51.100.8}
      - "network …00:02' name='db' ip='198.51.100.8'"
    domain: [one.test, "network …name='one.test'", two.test, "network …name='two.test'"]
    autostart: [false, 'network …Autostart: no', true, 'network …Autostart: yes', {default: 2}]

- name: identity
  of: LibvirtNetwork/lan
  born: true
  needs: [libvirt, second]
  declare: {LibvirtNetwork/lan: {}}
  keys:
    provider: [kvm, 'network one', kvm-b, 'b/network one', {default: 1, change: {refused: kvm}}]
    name: [one, 'network one', two, 'network two', {always: {refused: one}}]
    cidr: [198.51.100.0/24, "network …address='198.51.100.1'", 203.0.113.254/24, "network …address='203.0.113.254'", {unset: {refused: cidr}}]
    dhcp: [true, 'network …<range', false, null]

- name: someone else's
  of: LibvirtNetwork/theirs
  born: true
  needs: [libvirt]
  prepare: [{xml: [net-define, <network><name>theirs</name></network>]}, {virsh: net-start theirs}]
  declare: {LibvirtNetwork/theirs: {}, LibvirtDomain/vm: {type: qemu, power: stopped, nics: {net0: {network: theirs}}}}
  keys:
    existing: [true, "domain …network='theirs'", false, 'network …trueup:v1', {always: {refused: cidr}}]

- of: LibvirtNetwork/lan
  shared: [ignore, dependsOn, adopt, renamedFrom]
  needs: [libvirt]
  declare: {LibvirtNetwork/lan: {<<: *lan, name: lan, autostart: true}}
  with: {key: autostart, field: autostart, next: false, old: "network …Autostart: yes", new: "network …Autostart: no", ids: [LibvirtNetwork/lan]}

- name: settings
  of: LibvirtDomain/vm
  needs: [libvirt]
  declare:
    LibvirtPool/store: *store
    LibvirtNetwork/one: {cidr: 198.51.100.0/24}
    LibvirtNetwork/two: {cidr: 203.0.113.0/24}
    LibvirtVolume/one: &iso {pool: store, size: 1MiB, format: raw}
    LibvirtVolume/two: *iso
    LibvirtDomain/vm:
      <<: &stopped {type: qemu, power: stopped}
      disks: {vda: {pool: store, size: 1MiB}}
      cdroms: {sda: {ref: one}}
      nics: {net0: {network: one}}
  keys:
    onBoot: [true, 'domain …Autostart: enable', false, 'domain …Autostart: disable', {default: 2}]
    cpu.cores: [2, 'domain …>2</vcpu', 3, 'domain …>3</vcpu', {default: 'domain …>1</vcpu'}]
    cpu.type: [Nehalem, 'domain …>Nehalem<', EPYC, 'domain …>EPYC<', {default: 'domain …>qemu64<'}]
    memory: [256, 'domain …>262144</memory', 2GiB, 'domain …>2097152</memory', {default: 'domain …>1048576</memory'}]
    machine: [pc, "domain …machine='pc-i440fx", pc-q35-6.2, "domain …machine='pc-q35-6.2", {default: "domain …machine='pc-q35-", unset: kept}]
    bios: [ovmf, "domain …firmware='efi'", seabios, null]
    consoles: [[virtio], "domain …target type='virtio' port", [serial], 'domain …<serial type', {default: 2}]
    graphics: [vnc, "domain …type='vnc'", spice, "domain …graphics type='spice'"]
    agent.enabled: [false, null, true, 'domain …guest_agent']
    bootOrder: [[vda], "domain …dev='vda' bus='virtio'/> (<serial>vda</serial> )?<boot order='1'", [sda, vda], "domain …<boot order='2'", {default: "domain …<boot dev='hd'"}]
    disks.vda.discard: [true, "domain …discard='unmap'", false, null]
    cdroms.sda.bus: [sata, "domain …dev='sda' bus='sata'", scsi, "domain …dev='sda' bus='scsi'", {default: 2}]
    cdroms.sdb.ref: [one, "domain …store/one'/> <target dev='sdb'", two, "domain …store/two'/> <target dev='sdb'"]
    nics.net0.model: [e1000, "domain …model type='e1000'", rtl8139, "domain …model type='rtl8139'"]
    nics.net0.mac: ["02:00:5E:10:00:01", 'domain …5e:10:00:01', "02:00:5E:10:00:02", 'domain …5e:10:00:02', {unset: kept}]
    nics.net1.network: [one, "domain …network='one'/> <model type='virtio'/> <alias name='ua-net1'", two, "domain …network='two'"]
    nics.net2.bridge: [br1, "domain …bridge='br1'", br2, "domain …bridge='br2'"]

- name: cloud-init
  of: LibvirtDomain/vm
  needs: [libvirt]
  declare:
    LibvirtPool/store: *store
    LibvirtDomain/vm:
      <<: *stopped
      disks: &disk {vda: {pool: store, size: 1MiB}}
      nics: {net0: {bridge: br0}, net1: {bridge: br0, address: 198.51.100.5/24}}
  keys:
    description: ['public:notes one', 'domain …<description>notes one', 'public:notes two', 'domain …<description>notes two']
    hostname: [one, 'seed vm meta-data …hostname: "?one', two, 'seed vm meta-data …hostname: "?two', {default: 'seed vm meta-data …hostname: "?vm'}]
    cpu.mode: [host-model, "domain …mode='host-model'", maximum, "domain …mode='maximum'"]
    nics.net0.address: [192.0.2.5/24, 'seed vm network-config …192.0.2.5/24', "2001:db8::5/64", 'seed vm network-config …2001:db8::5/64']
    nics.net1.gateway: [198.51.100.1, 'seed vm network-config …198.51.100.1', 198.51.100.2, 'seed vm network-config …198.51.100.2']
    cloudInit.user: [alpha, 'seed vm user-data …alpha', beta, 'seed vm user-data …beta']
    cloudInit.password: ['text:first-word', 'seed vm user-data …first-word', 'text:second-word', 'seed vm user-data …second-word']
    cloudInit.sshKeys: [['public:$sshKey alice'], 'seed vm user-data …alice', ['public:$sshKey bob'], 'seed vm user-data …bob']
    cloudInit.upgrade: [true, 'seed vm user-data …package_upgrade"?: true', false, null]
    cloudInit.nameservers: [[192.0.2.53], 'seed vm network-config …192.0.2.53', [192.0.2.54], 'seed vm network-config …192.0.2.54']
    cloudInit.searchDomains: [[one.test], 'seed vm network-config …one.test', [two.test], 'seed vm network-config …two.test']
    cloudInit.instanceId: [one, 'seed vm meta-data …instance-id: "?one', two, 'seed vm meta-data …instance-id: "?two']

- name: whole cloud-init files
  of: LibvirtDomain/vm
  needs: [libvirt]
  declare: {LibvirtPool/store: *store, LibvirtDomain/vm: {<<: *stopped, disks: *disk}}
  keys:
    cloudInit.userData: ['text:user one', 'seed vm user-data user one', 'text:user two', 'seed vm user-data user two']
    cloudInit.metaData: ['text:meta one', 'seed vm meta-data meta one', 'text:meta two', 'seed vm meta-data meta two']
    cloudInit.networkConfig: ['text:net one', 'seed vm network-config net one', 'text:net two', 'seed vm network-config net two']

- name: vars
  of: LibvirtDomain/vm
  needs: [libvirt]
  prepare: [{file: [project/notes.j2, "{{ vars.word | default('none') }}"]}]
  declare:
    LibvirtDomain/vm: {<<: *stopped, description: {template: notes.j2}}
  keys:
    vars.word: [one, 'domain …<description>one', two, 'domain …<description>two', {default: 'domain …<description>none'}]

- name: the pool of a new seed
  of: LibvirtDomain/vm
  born: true
  needs: [libvirt]
  declare:
    LibvirtPool/store: *store
    LibvirtPool/other: *other
    LibvirtDomain/vm: {<<: *stopped, disks: *disk, cloudInit: {user: ops}}
  probe: [{set: {LibvirtDomain/vm: {cloudInit.user: dev}}}]
  keys:
    cloudInit.pool: [other, "domain …other/vm[^']*seed", store, "domain …store/vm[^']*seed", {default: 2}]

- name: identity
  of: LibvirtDomain/vm
  born: true
  needs: [libvirt, second]
  declare: {LibvirtDomain/vm: *stopped}
  keys:
    provider: [kvm, 'domain one', kvm-b, 'b/domain one', {default: 1, change: {refused: kvm}}]
    name: [one, 'domain one', two, 'domain two', {always: {refused: one}}]

# The lab has no KVM, so the host refuses it.
- name: type
  of: LibvirtDomain/vm
  born: true
  needs: [libvirt]
  declare: {LibvirtDomain/vm: {power: stopped}}
  keys:
    type: [qemu, "domain …<domain type='qemu'", kvm, "domain …<domain type='kvm'", {always: {refused: kvm}}]

- name: power
  of: LibvirtDomain/vm
  born: true
  needs: [libvirt]
  prepare: &impatient [{config: {providers.kvm.shutdownTimeout: 1s, providers.kvm.leaseTimeout: 1s}}]
  declare: {LibvirtDomain/vm: &small {type: qemu, memory: 32MiB}}
  keys:
    # It has no system that could shut it down, and its power is not cut.
    power: [stopped, 'domain …State: shut off', running, 'domain …State: running', {unset: kept, revert: {refused: shut down}}]

- name: disks
  of: LibvirtDomain/vm
  born: true
  needs: [libvirt]
  declare:
    LibvirtPool/store: *store
    LibvirtPool/other: *other
    LibvirtVolume/one: {pool: store, name: one, source: {file: $image1, sha256: $sha256-1}}
    LibvirtVolume/two: {pool: store, name: two, source: {file: $image2, sha256: $sha256-2}}
    LibvirtVolume/left: *iso
    LibvirtVolume/right: *iso
    LibvirtDomain/vm:
      <<: *stopped
      disks: {vda: {pool: store, size: 4MiB}, vdb: {size: 1MiB}, vdc: {pool: store}, vdd: {pool: store, size: 1MiB}}
  keys:
    disks.vda.base: [one, 'file store/vm-vda…store/one<', two, 'file store/vm-vda…store/two<', {always: kept}]
    disks.vdb.pool: [other, 'file other/vm-vdb', store, 'file store/vm-vdb', {always: {refused: pool}}]
    disks.vdc.size: [1MiB, 'file store/vm-vdc…>1048576</capacity', 2MiB, 'file store/vm-vdc…>2097152</capacity', {unset: {refused: size}, revert: {refused: shrink}}]
    disks.vdd.format: [raw, "file store/vm-vdd…format type='raw'", qcow2, "file store/vm-vdd…format type='qcow2'", {change: {refused: format}, unset: kept, revert: kept}]
    disks.vde.ref: [left, "domain …store/left'", right, "domain …store/right'", {unset: orphans}]

- name: waitForLease
  of: LibvirtDomain/vm
  needs: [libvirt]
  prepare: *impatient
  declare:
    LibvirtNetwork/lan: *lan
    LibvirtPool/store: *store
    # With no disk it would try to boot from the network, and get a lease.
    LibvirtDomain/vm: {<<: *small, disks: *disk, nics: {net0: {network: lan}}, lifecycle: {stopOnDestroy: true}}
  probe: [&destroy {set: {LibvirtDomain/vm: null, Project/lab: {destroy: [LibvirtDomain/vm]}}}, {}]
  undo: [{set: {LibvirtDomain/vm: {nics.net0.waitForLease: false}}}]
  keys:
    nics.net0.waitForLease: [true, 'said …has no address yet', false, 'exit 0', {default: 2}]

- name: names in DNS
  of: LibvirtDomain/vm
  born: true
  needs: [libvirt, second]
  prepare:
    - dns: [POST, /zones, {name: one.test., kind: Native}]
    - dns: [POST, /zones, {name: two.test., kind: Native}]
    - dns: [POST, /zones, {name: 2.0.192.in-addr.arpa., kind: Native}]
  declare:
    LibvirtPool/store: *store
    LibvirtDomain/vm:
      <<: *stopped
      disks: *disk
      nics: {net0: {bridge: br0, address: 192.0.2.5/24}, net1: {bridge: br0, address: 192.0.2.6/24}}
  keys:
    dns.zone: [one.test, '(b/)?vm.one.test. \d+ A', two.test, '(b/)?vm.two.test. \d+ A', {unset: {refused: zone}}]
    dns.provider: [dns-b, 'b/vm…test. \d+ A', dns, 'vm…test. \d+ A', {default: 2, change: {refused: to move it}, unset: {refused: to move it}}]
    dns.ttl: [60, '(b/)?vm…test. 60 A', 2m, '(b/)?vm…test. 120 A', {default: '(b/)?vm…test. 3600 A'}]
    dns.ptr: [true, '(b/)?\d.2.0.192.in-addr.arpa. \d+ PTR vm', false, null]
    dns.nic: [net1, '(b/)?vm… A 192.0.2.6', net0, '(b/)?vm… A 192.0.2.5', {default: 2}]

- of: LibvirtDomain/vm
  shared: [ignore, dependsOn, adopt, renamedFrom]
  needs: [libvirt]
  declare: {LibvirtDomain/vm: {<<: *stopped, name: vm, description: old}}
  with: {key: description, field: description, next: new, old: domain …<description>old, new: domain …<description>new, ids: [LibvirtDomain/vm]}

- of: LibvirtDomain/vm
  shared: [whenMissing]
  needs: [libvirt]
  declare: {LibvirtPool/store: *store, LibvirtDomain/vm: {<<: *stopped, name: vm, disks: {vda: {pool: store, size: 1MiB}}}}
  with: {vanish: [{virsh: undefine vm --remove-all-storage}]}

- name: stopOnDestroy
  of: LibvirtDomain/vm
  born: true
  needs: [libvirt]
  prepare: *impatient
  declare: {LibvirtDomain/vm: *small}
  probe: [*destroy]
  keys:
    lifecycle.stopOnDestroy: [true, 'exit 0', false, 'domain …State: running', {default: 2}]

- name: restart
  of: LibvirtDomain/vm
  born: true
  needs: [libvirt]
  prepare: *impatient
  declare: {LibvirtDomain/vm: *small}
  probe: [{set: {LibvirtDomain/vm: {memory: 48MiB}}}]
  keys:
    lifecycle.restart: [auto, 'said …ignored the power button', manual, 'exit 1', {default: 2}]

- name: generation
  of: LibvirtDomain/vm
  born: true
  needs: [libvirt]
  declare:
    LibvirtPool/store: *store
    LibvirtVolume/one: {pool: store, name: one, source: {file: $image1, sha256: $sha256-1}}
    LibvirtDomain/vm: {<<: *stopped, disks: {vda: {pool: store, base: one}}}
  keys:
    lifecycle.generation: [1, 'domain … gen=1 ', 2, 'domain … gen=2 ', {unset: kept, revert: kept}]

- name: hardware
  of: LibvirtDomain/vm
  needs: [libvirt]
  prepare:
    - config: {providers.kvm.allow: [rawDevices]}
    - xml: [net-define, "<network><name>theirs</name><portgroup name='one'/><portgroup name='two'/></network>"]
    - virsh: net-start theirs
  declare:
    LibvirtPool/store: *store
    LibvirtNetwork/theirs: {existing: true}
    LibvirtVolume/shared: *iso
    LibvirtDomain/vm:
      <<: *stopped
      cpu: {cores: 2}
      memory: 256MiB
      disks: {sda: {pool: store, size: 1MiB, cache: none}, sdb: {pool: store, size: 1MiB}, vda: {ref: shared}}
      nics: {net0: {network: theirs}}
  keys:
    cpu.maxCores: [4, "domain …current='2'>4</vcpu", 6, "domain …current='2'>6</vcpu", {default: "domain …'static'>2</vcpu"}]
    maxMemory: [1GiB, 'domain …>1048576</memory> <currentMemory…>262144<', 2GiB, 'domain …>2097152</memory> <currentMemory…>262144<', {default: 'domain …>262144</memory'}]
    video: [virtio, "domain …<video> <model type='virtio'", none, "domain …<video> <model type='none'", {default: "domain …<video> <model type='vga'"}]
    pciDevices: [["03:00.1"], "domain …<hostdev …bus='0x03' slot='0x00' function='0x1'/> </source", ["0000:0A:1f.0"], "domain …bus='0x0a' slot='0x1f' function='0x0'/> </source"]
    disks.sda.io: [native, "domain …io='native'", threads, "domain …io='threads'"]
    disks.sda.wwn: ["0x5000C500A1B2C3D4", 'domain …5000c500a1b2c3d4</wwn', "0x5000c500a1b2c3d5", 'domain …5000c500a1b2c3d5</wwn']
    disks.sda.serial: [one, 'domain …<serial>one<', two 2, 'domain …<serial>two 2<', {default: 'domain …<serial>sda<'}]
    disks.sdb.cache: [unsafe, "domain …cache='unsafe'", writeback, "domain …cache='writeback'"]
    disks.sdb.bus: [sata, "domain …dev='sdb' bus='sata'", usb, "domain …dev='sdb' bus='usb'", {default: "domain …dev='sdb' bus='scsi'"}]
    disks.vda.shareable: [true, 'domain …<shareable/>', false, null]
    nics.net0.mtu: [1400, "domain …mtu size='1400'", 9000, "domain …mtu size='9000'"]
    nics.net0.portGroup: [one, "domain …network='theirs' portgroup='one'", two, "domain …network='theirs' portgroup='two'"]

- name: topology
  of: LibvirtDomain/vm
  needs: [libvirt]
  declare: {LibvirtDomain/vm: *stopped}
  keys:
    cpu.topology:
      - {sockets: 2, cores: 2, threads: 2}
      - "domain …'static'>8</vcpu…sockets='2' …cores='2' threads='2'"
      - {sockets: 3, cores: 1, threads: 1}
      - "domain …'static'>3</vcpu…sockets='3' …cores='1' threads='1'"
      - default: "domain …'static'>1</vcpu…sockets='1' …cores='1' threads='1'"

- name: TPM
  of: LibvirtDomain/vm
  needs: [libvirt]
  declare: {LibvirtDomain/vm: *stopped}
  keys:
    tpm.version: [v2.0, "domain …'emulator' version='2.0'", v1.2, "domain …'emulator' version='1.2'", {change: {held: the guest's keys}}]

- of: LibvirtDomain/vm
  shared: [created]
  needs: [libvirt]
  declare:
    LibvirtPool/store: *store
    LibvirtNetwork/lan: *lan
    LibvirtDomain/vm: {<<: *small, disks: *disk, nics: {net0: {network: lan, address: 198.51.100.5/24}}, lifecycle: {stopOnDestroy: true}}
  with: {at: lifecycle.hooks.created, id: LibvirtDomain/vm}

- of: LibvirtDomain/vm
  shared: [backup]
  needs: [libvirt]
  declare:
    LibvirtPool/store: *store
    LibvirtPool/safe: {path: /var/lib/libvirt/safe}
    LibvirtVolume/base: {pool: store, size: 1MiB}
    LibvirtDomain/vm: {<<: *stopped, disks: {vda: {pool: store, base: base}}}
  with: {one: store, two: safe, loss: {LibvirtDomain/vm: {lifecycle.generation: 1}}}
