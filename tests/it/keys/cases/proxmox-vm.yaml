- name: settings
  of: ProxmoxVM/db
  prepare: &pools [{pve: [POST, /pools, {poolid: one}]}, {pve: [POST, /pools, {poolid: two}]}]
  declare: {ProxmoxVM/db: {vmid: 204, host: pve1, power: stopped, disks: {scsi0: {storage: shared, size: 1GiB}}}}
  keys: &settings
    tags: [[a, b], '204.tags=a;b$', [c], '204.tags=c$']
    pool: [one, '204:pool=one', two, '204:pool=two']
    onBoot: [true, '204.onboot=1', false, null]
    startup.order: [1, '204.startup=(.*order=)?1(,|$)', 2, '204.startup=(.*order=)?2(,|$)']
    startup.up: [10s, '204.startup=…up=10', 1m, '204.startup=…up=60']
    startup.down: [20s, '204.startup=…down=20', 2m, '204.startup=…down=120']
    protection: [false, null, true, '204.protection=1']
    memory: [1GiB, '204.memory=1024', 2048, '204.memory=2048']
    options.cpuunits: [200, '204.cpuunits=200', 300, '204.cpuunits=300']
    name: [one, '204.name=one', two, '204.name=two', {default: '204.name=db'}]
    bios: [ovmf, '204.bios=ovmf', seabios, null]
    machine: [q35, '204.machine=q35', pc-q35-8.1, '204.machine=pc-q35-8.1']
    osType: [l26, '204.ostype=l26', solaris, '204.ostype=solaris']
    cpu.cores: [2, '204.cores=2', 3, '204.cores=3']
    cpu.sockets: [3, '204.sockets=3', 2, '204.sockets=2']
    cpu.type: [host, '204.cpu=host', x86-64-v2-AES, '204.cpu=x86-64-v2-AES']
    cpu.numa: [true, '204.numa=1', false, null]
    cpu.limit: [1.5, '204.cpulimit=1.5', 4, '204.cpulimit=4']
    balloon.minimum: [256, '204.balloon=256', 384MiB, '204.balloon=384']
    agent.enabled: [true, '204.agent=(.*enabled=)?1', false, null]
    agent.trim: [false, null, true, '204.agent=…fstrim_cloned_disks=1']
    scsiController: [virtio-scsi-single, '204.scsihw=virtio-scsi-single', pvscsi, '204.scsihw=pvscsi']
    serials.serial0: [socket, '204.serial0=socket', device, null, {change: {refused: socket}}]
    disks.scsi0.discard: [true, '204.scsi0=…discard=on', false, null]
    disks.scsi0.ssd: [false, null, true, '204.scsi0=…ssd=1']
    disks.scsi0.ioThread: [true, '204.scsi0=…iothread=1', false, null]
    disks.scsi0.cache: [writeback, '204.scsi0=…cache=writeback', unsafe, '204.scsi0=…cache=unsafe']
    disks.scsi0.backup: [false, '204.scsi0=…backup=0', true, null]

- name: settings while it runs
  of: ProxmoxVM/db
  prepare: *pools
  declare:
    ProxmoxVM/db: {vmid: 204, host: pve1, lifecycle: {restart: auto}, disks: {scsi0: {storage: shared, size: 1GiB}}}
  keys: *settings

- name: devices
  of: ProxmoxVM/db
  prepare:
    - sim: [settings, {mappings: [pci/gpu, pci/nic, usb/dongle, usb/stick]}]
    - sim: [volumes, {volid: "shared:iso/one.iso", size: 1024}]
    - sim: [volumes, {volid: "shared:iso/two.iso", size: 1024}]
  declare:
    ProxmoxFile/first: {content: iso, storage: shared, url: "https://images.test/first.iso"}
    ProxmoxFile/second: {content: iso, storage: shared, url: "https://images.test/second.iso"}
    ProxmoxVM/db:
      vmid: 204
      host: pve1
      machine: q35
      lifecycle: {restart: auto}
      disks: {scsi0: {storage: shared, size: 1GiB}}
      nics: {net0: {bridge: vmbr0}}
      pci: {hostpci0: {mapping: gpu}}
      usb: {usb0: {mapping: dongle}}
  keys:
    nics.net0.model: [e1000, '204.net0=e1000=', vmxnet3, '204.net0=vmxnet3=', {default: '204.net0=virtio=', unset: kept}]
    nics.net0.mac: ["02:00:5E:10:00:01", '204.net0=…5E:10:00:01', "02:00:5E:10:00:02", '204.net0=…5E:10:00:02', {unset: kept}]
    nics.net0.vlan: [5, '204.net0=…tag=5', 6, '204.net0=…tag=6']
    nics.net0.mtu: [1400, '204.net0=…mtu=1400', 1, '204.net0=…mtu=1(,|$)']
    nics.net0.queues: [2, '204.net0=…queues=2', 4, '204.net0=…queues=4']
    nics.net0.rate: [12.5, '204.net0=…rate=12.5', 100, '204.net0=…rate=100']
    nics.net0.firewall: [true, '204.net0=…firewall=1', false, null]
    nics.net1.bridge: [vmbr1, '204.net1=…bridge=vmbr1', vmbr2, '204.net1=…bridge=vmbr2']
    cdroms.ide0.ref: [first, '204.ide0=shared:iso/first', second, '204.ide0=shared:iso/second']
    cdroms.ide1.volume: ["shared:iso/one.iso", '204.ide1=shared:iso/one', "shared:iso/two.iso", '204.ide1=shared:iso/two']
    pci.hostpci0.pcie: [true, '204.hostpci0=…pcie=1', false, null]
    pci.hostpci0.romBar: [false, '204.hostpci0=…rombar=0', true, null]
    pci.hostpci0.primaryGpu: [false, null, true, '204.hostpci0=…x-vga=1']
    pci.hostpci0.mdev: [small, '204.hostpci0=…mdev=small', large, '204.hostpci0=…mdev=large']
    pci.hostpci1.mapping: [nic, '204.hostpci1=…mapping=nic', gpu, '204.hostpci1=…mapping=gpu']
    usb.usb0.usb3: [true, '204.usb0=…usb3=1', false, null]
    usb.usb1.mapping: [stick, '204.usb1=…mapping=stick', dongle, '204.usb1=…mapping=dongle']
    bootOrder: [[net0, scsi0], '204.boot=order=net0;scsi0$', [net0], '204.boot=order=net0$']
    balloon.enabled: [false, '204.balloon=0', true, null]
    hostname: [one, '204.name=one', two, '204.name=two', {default: '204.name=db'}]

- name: cloud-init
  of: ProxmoxVM/db
  declare:
    ProxmoxVM/db:
      vmid: 204
      host: pve1
      clone: {from: debian-12-cloud}
      # A running guest takes a new address only when it restarts.
      power: stopped
      nics: {net0: {bridge: vmbr0}, net1: {bridge: vmbr0, address: 198.51.100.5/24}}
  keys:
    description: ['public:notes one', '204.description=notes one', 'public:notes two', '204.description=notes two']
    nics.net0.address: [192.0.2.5/24, '204.ipconfig0=…ip=192.0.2.5/24', [dhcp, "2001:db8::5/64"], '204.ipconfig0=…ip6=2001:db8::5/64']
    nics.net1.gateway: [198.51.100.1, '204.ipconfig1=…gw=198.51.100.1', 198.51.100.2, '204.ipconfig1=…gw=198.51.100.2']
    cloudInit.user: [ops, '204.ciuser=ops', dev, '204.ciuser=dev']
    cloudInit.password: ['text:first-word', '204:password=first-word', 'text:second-word', '204:password=second-word']
    cloudInit.sshKeys: [['public:$sshKey alice'], '204.sshkeys=…alice', ['public:$sshKey bob'], '204.sshkeys=…bob']
    cloudInit.nameservers: [[192.0.2.53], '204.nameserver=192.0.2.53$', [192.0.2.54, 192.0.2.53], '204.nameserver=192.0.2.54 192.0.2.53']
    cloudInit.searchDomains: [[one.test], '204.searchdomain=one.test', [two.test], '204.searchdomain=two.test']
    cloudInit.upgrade: [false, '204.ciupgrade=0', true, null]

- name: whole cloud-init files
  of: ProxmoxVM/db
  declare: {ProxmoxVM/db: &clone {vmid: 204, host: pve1, clone: {from: debian-12-cloud}}}
  keys:
    cloudInit.userData: ['text:user one', 'seed …user-data user one', 'text:user two', 'seed …user-data user two']
    cloudInit.metaData: ['text:meta one', 'seed …meta-data meta one', 'text:meta two', 'seed …meta-data meta two']
    cloudInit.networkConfig: ['text:net one', 'seed …network-config net one', 'text:net two', 'seed …network-config net two']
    cloudInit.vendorData: ['text:vendor one', 'seed …vendor-data vendor one', 'text:vendor two', 'seed …vendor-data vendor two']

- name: the seed's storage and vars
  of: ProxmoxVM/db
  prepare: [{file: [project/notes.j2, "{{ vars.word | default('none') }}"]}]
  declare: {ProxmoxVM/db: {<<: *clone, description: {template: notes.j2}, cloudInit: {userData: x}}}
  keys:
    cloudInit.storage: [shared, 'seed shared user-data', local, 'seed hosts/pve1/local user-data', {default: 2}]
    vars.word: [one, '204.description=one', two, '204.description=two', {default: '204.description=none'}]

- name: hook scripts by reference
  of: ProxmoxVM/db
  declare:
    ProxmoxFile/one.sh: &hook {content: snippets, storage: local, hosts: [pve1], data: "#!/bin/sh", mode: "0755"}
    ProxmoxFile/two.sh: *hook
    ProxmoxVM/db: &bare {vmid: 204, host: pve1}
  keys:
    hookScript.ref: [one.sh, '204.hookscript=local:snippets/one.sh', two.sh, '204.hookscript=local:snippets/two.sh']
    ha: [true, 'ha=…204', false, null]

- name: hook scripts by volume
  of: ProxmoxVM/db
  declare:
    ProxmoxFile/one.sh: *hook
    ProxmoxFile/two.sh: *hook
    ProxmoxVM/db: {<<: *bare, lifecycle: {dependsOn: [ProxmoxFile/one.sh, ProxmoxFile/two.sh]}}
  keys:
    hookScript.volume: ["local:snippets/one.sh", '204.hookscript=…one.sh', "local:snippets/two.sh", '204.hookscript=…two.sh']
    power: [running, '204:running=true', stopped, '204:running=false', {default: 1, unset: kept}]

- name: identity
  of: ProxmoxVM/db
  born: true
  needs: [second]
  declare: {ProxmoxVM/db: {}}
  keys:
    provider: [pve, '204:vmid', pve-b, 'b/204:vmid', {default: 1, change: {refused: pve}}]
    vmid: [204, '204:vmid', 205, '205:vmid', {change: {refused: "204"}, unset: {refused: vmid}}]
    host: [pve1, '204:host=pve1', pve3, '204:host=pve3', {unset: kept}]
    /apiVersion: [trueup/v1, '204:vmid', trueup/v2, null, {always: {refused: apiVersion}}]
    /kind: [ProxmoxVM, '204:vmid', ProxmoxVm2, null, {always: {refused: kind}}]
    /metadata.name: [db, '204.description=…ProxmoxVM/db ', other, '204.description=…ProxmoxVM/other ', {change: {held: renamedFrom}, unset: {refused: name}}]

- name: labels
  of: ProxmoxVM/db
  declare: {ProxmoxVM/db: *bare}
  probe: [{run: [render]}]
  keys:
    /metadata.labels.tier: [one, 'said …tier: one', two, 'said …tier: two']

- name: hosts
  of: ProxmoxVM/db
  born: true
  declare: {ProxmoxVM/db: {vmid: 204}}
  keys:
    hosts: [[pve2], '204:host=pve2', [pve3], '204:host=pve3', {unset: kept}]

- name: disks
  of: ProxmoxVM/db
  born: true
  declare:
    ProxmoxFile/first: {content: import, storage: shared, url: "https://images.test/first.qcow2"}
    ProxmoxFile/second: {content: import, storage: shared, url: "https://images.test/second.qcow2"}
    ProxmoxVM/db:
      <<: *bare
      bios: ovmf
      bootOrder: [scsi0]
      disks:
        scsi0: {storage: shared}
        scsi1: {storage: shared}
        scsi2: {storage: shared}
        scsi3: {size: 1GiB}
        scsi4: {storage: shared, size: 1GiB}
      efiDisk: {storage: shared}
      tpm: {storage: shared}
  prepare:
    - sim: [volumes, {volid: "shared:import/one.qcow2", size: 1073741824}]
    - sim: [volumes, {volid: "shared:import/two.qcow2", size: 1073741824}]
  keys:
    disks.scsi0.image.ref: [first, '204:disks=…import/first', second, '204:disks=…import/second', {always: kept, unset: {refused: needs `size`}}]
    disks.scsi1.image.volume: ["shared:import/one.qcow2", '204:disks=…import/one', "shared:import/two.qcow2", '204:disks=…import/two', {change: {held: image}, unset: {refused: needs `size`}}]
    disks.scsi2.size: [1GiB, '204.scsi2=…size=1G', 2GiB, '204.scsi2=…size=2G', {unset: {refused: needs `size`}, revert: {refused: shrink}}]
    disks.scsi3.storage: [shared, '204.scsi3=shared:', local-lvm, '204.scsi3=local-lvm:', {unset: {refused: needs `size`}}]
    disks.scsi4.format: [qcow2, '204.scsi4=…qcow2', vmdk, '204.scsi4=…vmdk', {unset: kept}]
    disks.scsi5: [{storage: shared, size: 1GiB}, '204.scsi5=shared', {storage: local-lvm, size: 1GiB}, '204.scsi5=local-lvm', {unset: orphans}]
    efiDisk.format: [qcow2, '204.efidisk0=…qcow2', vmdk, '204.efidisk0=…vmdk', {unset: kept}]
    efiDisk.type: [2m, '204.efidisk0=…efitype=2m', 4m, '204.efidisk0=…efitype=4m', {change: {held: efiDisk.type}, always: kept}]
    efiDisk.preEnrolledKeys: [true, '204.efidisk0=…pre-enrolled-keys=1', false, null, {change: {held: preEnrolledKeys}, always: kept}]
    tpm.version: [v1.2, '204.tpmstate0=…v1.2', v2.0, '204.tpmstate0=…v2.0', {change: {held: tpm.version}, always: kept}]

- name: firmware disks
  of: ProxmoxVM/db
  declare: {ProxmoxVM/db: {<<: *bare, bios: ovmf, power: stopped}}
  keys:
    efiDisk.storage: [shared, '204.efidisk0=shared:', local-lvm, '204.efidisk0=local-lvm:', {unset: orphans}]
    tpm.storage: [local-lvm, '204.tpmstate0=local-lvm:', shared, '204.tpmstate0=shared:', {unset: orphans}]

# These count only when a disk is made, so each step is followed by the creation of a guest.
- name: clones
  of: ProxmoxVM/db
  born: true
  declare:
    ProxmoxVM/base: {vmid: 300, host: pve1, template: true, disks: {scsi0: {storage: shared, size: 1GiB, format: qcow2}}}
    ProxmoxVM/db: *bare
  probe: &anew [{set: {ProxmoxVM/db: null, Project/lab: {destroy: [ProxmoxVM/db]}}}, {}]
  keys:
    clone.from: [base, '204.scsi0=…size=1G', 9000, '204.scsi0=…size=3G']

- name: the storage of clones
  of: ProxmoxVM/db
  born: true
  declare: {ProxmoxVM/db: *clone}
  probe: *anew
  keys:
    clone.storage: [local-lvm, '204.scsi0=local-lvm:', shared, '204.scsi0=shared:', {default: 2}]

- name: the format of clones
  of: ProxmoxVM/db
  born: true
  declare: {ProxmoxVM/db: *clone}
  probe: *anew
  keys:
    clone.format: [vmdk, '204.scsi0=…vmdk', raw, '204.scsi0=…raw']

- name: linked clones
  of: ProxmoxVM/db
  born: true
  declare: {ProxmoxVM/db: *clone}
  probe: *anew
  keys:
    clone.full: [false, '204.scsi0=…base-9000', true, null]

- name: templates
  of: ProxmoxVM/db
  born: true
  declare: {ProxmoxVM/db: {<<: *bare, disks: {scsi0: {storage: shared, size: 1GiB}}}}
  keys:
    template: [true, '204.template=1', false, null, {change: {held: template}, always: kept}]

- name: names in DNS
  of: ProxmoxVM/db
  born: true
  needs: [second]
  prepare:
    - dns: [POST, /zones, {name: one.test., kind: Native}]
    - dns: [POST, /zones, {name: two.test., kind: Native}]
    - dns: [POST, /zones, {name: 2.0.192.in-addr.arpa., kind: Native}]
  declare:
    ProxmoxVM/db:
      <<: *clone
      nics: {net0: {bridge: vmbr0, address: 192.0.2.5/24}, net1: {bridge: vmbr0, address: 192.0.2.6/24}}
  keys:
    dns.zone: [one.test, '(b/)?db.one.test. \d+ A', two.test, '(b/)?db.two.test. \d+ A', {unset: {refused: zone}}]
    dns.provider: [dns-b, 'b/db…test. \d+ A', dns, 'db…test. \d+ A', {default: 2, change: {refused: to move it}, unset: {refused: to move it}}]
    dns.ttl: [60, '(b/)?db…test. 60 A', 2m, '(b/)?db…test. 120 A', {default: '(b/)?db…test. 3600 A'}]
    dns.ptr: [true, '(b/)?\d.2.0.192.in-addr.arpa. \d+ PTR db', false, null]
    dns.nic: [net1, '(b/)?db… A 192.0.2.6', net0, '(b/)?db… A 192.0.2.5', {default: 2}]

- of: ProxmoxVM/db
  shared: [ignore, dependsOn, adopt, renamedFrom, whenMissing]
  declare: {ProxmoxVM/db: {<<: *bare, tags: [old]}}
  with: {key: tags, field: tags, next: [new], old: 204.tags=old, new: 204.tags=new, ids: [ProxmoxVM/db], vanish: [{deleteGuest: 204}]}

- name: stopOnDestroy
  of: ProxmoxVM/db
  born: true
  declare: {ProxmoxVM/db: *bare}
  probe: [{set: {ProxmoxVM/db: null, Project/lab: {destroy: [ProxmoxVM/db]}}}]
  keys:
    lifecycle.stopOnDestroy: [true, 'writes …status/stop', false, 'writes …status/shutdown', {default: 2}]

- name: restart
  of: ProxmoxVM/db
  born: true
  declare: {ProxmoxVM/db: {<<: *bare, memory: 1GiB}}
  probe: [{set: {ProxmoxVM/db: {memory: 2GiB}}}]
  keys:
    lifecycle.restart: [auto, '204.memory=2048', manual, '204:pending=…2048', {default: 2}]

- name: generation
  of: ProxmoxVM/db
  born: true
  declare: {ProxmoxVM/db: *clone}
  keys:
    lifecycle.generation: [1, '204:boots=1', 2, '204.description=… gen=2 ', {unset: kept, revert: kept}]

- name: what the guest sees of its hardware
  of: ProxmoxVM/db
  declare: {ProxmoxVM/db: {vmid: 204, host: pve1, lifecycle: {restart: auto}, cpu: {type: host}}}
  keys:
    cpu.flags: [[+aes], '204.cpu=…flags=.aes(,|$)', [+pcid, -spec-ctrl], '204.cpu=…flags=.pcid;-spec-ctrl']
    smbios.serial: [one, '204.smbios1=…serial=b25l', 'a, b', '204.smbios1=…serial=YSwgYg==']
    smbios.manufacturer: [one, '204.smbios1=…manufacturer=b25l', 'a, b', '204.smbios1=…manufacturer=YSwgYg==']
    smbios.product: [one, '204.smbios1=…product=b25l', 'a, b', '204.smbios1=…product=YSwgYg==']
    smbios.version: [one, '204.smbios1=…version=b25l', 'a, b', '204.smbios1=…version=YSwgYg==']
    smbios.sku: [one, '204.smbios1=…sku=b25l', 'a, b', '204.smbios1=…sku=YSwgYg==']
    smbios.family: [one, '204.smbios1=…family=b25l', 'a, b', '204.smbios1=…family=YSwgYg==']

- name: the UUID
  of: ProxmoxVM/db
  born: true
  declare: {ProxmoxVM/db: {vmid: 204, host: pve1, power: stopped}}
  keys:
    smbios.uuid:
      - 00000000-0000-4000-8000-000000000001
      - 204.smbios1=…8000-000000000001
      - 00000000-0000-4000-8000-000000000002
      - 204.smbios1=…8000-000000000002
      - {unset: kept}

- of: ProxmoxVM/db
  shared: [tuning, throttles, throttles by direction]
  declare: {ProxmoxVM/db: {vmid: 204, host: pve1, power: stopped, disks: {scsi0: {storage: shared, size: 1GiB}}}}
  with: {at: disks.scsi0, line: 204.scsi0}

- of: ProxmoxVM/db
  shared: [tuning, throttles, throttles by direction]
  prepare: &rawDevices [{config: {providers.pve.allow: [rawDevices]}}]
  declare: &hostDisk {ProxmoxVM/db: {vmid: 204, host: pve1, power: stopped, hostDisks: {scsi1: {hostPath: /dev/disk/by-id/one}}}}
  with: {at: hostDisks.scsi1, line: 204.scsi1}

- name: disks of the host
  of: ProxmoxVM/db
  prepare: *rawDevices
  declare: *hostDisk
  keys:
    hostDisks.scsi1.discard: [true, '204.scsi1=…discard=on', false, null]
    hostDisks.scsi1.ssd: [false, null, true, '204.scsi1=…ssd=1']
    hostDisks.scsi1.ioThread: [true, '204.scsi1=…iothread=1', false, null]
    hostDisks.scsi1.cache: [writeback, '204.scsi1=…cache=writeback', unsafe, '204.scsi1=…cache=unsafe']
    hostDisks.scsi1.backup: [false, '204.scsi1=…backup=0', true, null]
    hostDisks.scsi2.hostPath: [/dev/disk/by-id/two, '204.scsi2=/dev/disk/by-id/two', /dev/disk/by-id/three, '204.scsi2=/dev/disk/by-id/three']

- name: profiles
  of: ProxmoxVM/db
  declare:
    Profile/small: {memory: 1GiB}
    Profile/large: {memory: 2GiB}
    ProxmoxVM/db: {vmid: 204, host: pve1, power: stopped}
  keys:
    extends: [[large, small], '204.memory=1024', [small, large], '204.memory=2048']

- of: ProxmoxVM/db
  shared: [created]
  declare: {ProxmoxVM/db: {vmid: 204, host: pve1, clone: {from: debian-12-cloud}, nics: {net0: {bridge: vmbr0, address: 192.0.2.5/24}}}}
  with: {at: lifecycle.hooks.created, id: ProxmoxVM/db}

- of: ProxmoxVM/db
  shared: [backup]
  declare: {ProxmoxVM/db: {vmid: 204, host: pve1, clone: {from: debian-12-cloud}}}
  with: {one: local, two: shared, loss: {ProxmoxVM/db: {lifecycle.generation: 1}}}
