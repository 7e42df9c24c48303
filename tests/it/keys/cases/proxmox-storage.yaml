- name: settings
  of: ProxmoxBackupJob/nightly
  born: true
  declare:
    ProxmoxStorage/one: {type: dir, path: /srv/one, content: backup}
    ProxmoxStorage/two: {type: dir, path: /srv/two, content: backup}
    ProxmoxBackupJob/nightly: {all: true}
  keys:
    schedule: ["02:30", backupJobs.nightly.schedule=02:30, "sat 03:00", backupJobs.nightly.schedule=sat 03:00, {unset: {refused: schedule}}]
    storage: [one, backupJobs.nightly.storage=one, two, backupJobs.nightly.storage=two, {unset: {refused: storage}}]
    host: [pve1, backupJobs.nightly.node=pve1, pve2, backupJobs.nightly.node=pve2]
    mode: [stop, backupJobs.nightly.mode=stop, suspend, backupJobs.nightly.mode=suspend]
    compress: [zstd, backupJobs.nightly.compress=zstd, none, backupJobs.nightly.compress=0]
    protected: [true, backupJobs.nightly.protected=1, false, null]
    enabled: [false, backupJobs.nightly.enabled=0, true, backupJobs.nightly.enabled=1, {default: 2}]
    repeatMissed: [true, backupJobs.nightly.repeat-missed=1, false, null]
    bandwidthLimit: [100, backupJobs.nightly.bwlimit=100, 200, backupJobs.nightly.bwlimit=200]
    notes: ["{{guestname}}", 'backupJobs.nightly.notes-template=..guestname', two, backupJobs.nightly.notes-template=two]
    mailTo: [[a@lab.test, b@lab.test], 'backupJobs.nightly.mailto=a@lab.test,b@', [c@lab.test], backupJobs.nightly.mailto=c@]
    mailWhen: [failure, backupJobs.nightly.mailnotification=failure, always, null]
    description: [one, backupJobs.nightly.comment=one, two, backupJobs.nightly.comment=two]
    keep: &counts
      - {last: 1, hourly: 2, daily: 3, weekly: 4, monthly: 5, yearly: 6}
      - …prune-backups=…last=1 && …hourly=2 && …daily=3 && …weekly=4 && …monthly=5 && …yearly=6
      - {last: 2, hourly: 3, daily: 4, weekly: 5, monthly: 6, yearly: 7}
      - …prune-backups=…last=2 && …hourly=3 && …daily=4 && …weekly=5 && …monthly=6 && …yearly=7

- name: all guests and all backups
  of: ProxmoxBackupJob/nightly
  born: true
  declare: {ProxmoxBackupJob/nightly: &job {schedule: daily, storage: local}}
  keys:
    all: [true, backupJobs.nightly.all=1, false, null, {change: {refused: exactly one}, unset: {refused: exactly one}}]
    keep.all: &all [true, …prune-backups=keep-all=1, false, null, {change: {refused: can only be}}]

- name: pool
  of: ProxmoxBackupJob/nightly
  born: true
  declare: {ProxmoxBackupJob/nightly: *job, ProxmoxPool/one: {}, ProxmoxPool/two: {}}
  keys:
    pool: [one, backupJobs.nightly.pool=one, two, backupJobs.nightly.pool=two, {unset: {refused: exactly one}}]

- name: name
  of: ProxmoxBackupJob/nightly
  born: true
  declare: {ProxmoxBackupJob/nightly: {<<: *job, all: true}}
  keys:
    name: [nightly, backupJobs.nightly, other, backupJobs.other, {default: 1, change: {refused: nightly}}]

- of: ProxmoxBackupJob/nightly
  shared: [guests]
  declare: {ProxmoxBackupJob/nightly: *job}
  with: {at: guests, list: backupJobs.nightly.vmid, unset: {refused: exactly one}}

- of: ProxmoxBackupJob/nightly
  shared: [guests]
  declare: {ProxmoxBackupJob/nightly: {<<: *job, all: true}}
  with: {at: except, list: backupJobs.nightly.exclude, unset: applied}

- of: ProxmoxBackupJob/nightly
  shared: [ignore, dependsOn, adoptOnce, renamedFrom, provider]
  prepare: [{pve: [POST, /cluster/backup, {id: theirs, schedule: daily, all: 1}]}]
  declare: {ProxmoxBackupJob/nightly: {<<: *job, name: nightly, all: true, description: old}}
  with: {key: description, field: description, next: new, old: 'backupJobs.nightly.comment=old', new: 'backupJobs.nightly.comment=new', other: {/metadata.name: theirs, name: theirs}}

- name: dir
  of: ProxmoxStorage/data
  born: true
  declare: {ProxmoxStorage/data: {}}
  keys:
    type: [dir, storages.data.type=dir, nfs, null, {change: {refused: needs}, unset: {refused: type}}]
    name: [data, storages.data.type, other, storages.other, {default: 1, change: {refused: data}}]
    path: [/srv/one, 'storages.data.path=/srv/one', /srv/two, null, {change: {refused: cannot change}, unset: {refused: path}}]
    content: [[iso, backup], 'storages.data.content=backup,iso$', [images], 'storages.data.content=images$', {unset: kept}]
    hosts: [[pve1, pve2], 'storages.data.nodes=pve.,pve', [pve3], storages.data.nodes=pve3$]
    enabled: [false, storages.data.disable=1, true, null]
    shared: [true, storages.data.shared=1, false, null]
    isMountPoint: [true, storages.data.is_mountpoint=1, false, null]
    keep: *counts

- name: nfs
  of: ProxmoxStorage/data
  born: true
  declare: {ProxmoxStorage/data: {type: nfs}}
  keys:
    server: [192.0.2.5, 'storages.data.server=192.0.2.5', 192.0.2.6, null, {change: {refused: cannot change}, unset: {refused: server}}]
    export: [/one, 'storages.data.export=/one', /two, null, {change: {refused: cannot change}, unset: {refused: export}}]
    mountOptions: ["vers=4.2,soft", 'storages.data.options=vers=4.2,soft', vers=3, storages.data.options=vers=3]
    keep.all: *all

- name: cifs
  of: ProxmoxStorage/data
  born: true
  declare: {ProxmoxStorage/data: {type: cifs, server: 192.0.2.5}}
  keys:
    share: [one, 'storages.data.share=one', two, null, {change: {refused: cannot change}, unset: {refused: share}}]
    subdirectory: [/one, 'storages.data.subdir=/one', /two, null, {change: {refused: cannot change}, unset: kept}]
    username: [one, storages.data.username=one, two, storages.data.username=two]
    domain: [one, storages.data.domain=one, two, storages.data.domain=two]
    smbVersion: ["3.11", storages.data.smbversion=3.11, "2.1", storages.data.smbversion=2.1]
    password: ['text:password one', storages.data.password=password one, 'text:password two', storages.data.password=password two]

- name: lvmthin
  of: ProxmoxStorage/data
  born: true
  declare: {ProxmoxStorage/data: {type: lvmthin}}
  keys:
    volumeGroup: [one, 'storages.data.vgname=one', two, null, {change: {refused: cannot change}, unset: {refused: volumeGroup}}]
    thinPool: [one, 'storages.data.thinpool=one', two, null, {change: {refused: cannot change}, unset: {refused: thinPool}}]

- name: zfspool
  of: ProxmoxStorage/data
  born: true
  declare: {ProxmoxStorage/data: {type: zfspool}}
  keys:
    pool: [tank/one, 'storages.data.pool=tank/one', tank/two, null, {change: {refused: cannot change}, unset: {refused: pool}}]
    sparse: [true, storages.data.sparse=1, false, null]
    blockSize: [16k, storages.data.blocksize=16k, 64k, storages.data.blocksize=64k]

- name: rbd
  of: ProxmoxStorage/data
  born: true
  declare: {ProxmoxStorage/data: {type: rbd}}
  keys:
    namespace: [one, 'storages.data.namespace=one', two, null, {change: {refused: cannot change}, unset: kept}]
    monitors: [[192.0.2.5, 192.0.2.6], 'storages.data.monhost=192.0.2.5,', [192.0.2.7], storages.data.monhost=192.0.2.7]
    krbd: [true, storages.data.krbd=1, false, null]
    keyring: ['text:keyring one', storages.data.keyring=keyring one, 'text:keyring two', storages.data.keyring=keyring two]

- name: pbs
  of: ProxmoxStorage/data
  born: true
  declare: {ProxmoxStorage/data: {type: pbs, server: 192.0.2.5, username: backup@pbs, password: {secret: node-password}}}
  keys:
    datastore: [one, 'storages.data.datastore=one', two, null, {change: {refused: cannot change}, unset: {refused: datastore}}]
    port: [8008, storages.data.port=8008, 8009, storages.data.port=8009]
    fingerprint: ["AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA:AA", storages.data.fingerprint=aa:aa, "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb", storages.data.fingerprint=bb:bb]
    encryptionKey:
      - 'text:{"data": "one"}'
      - storages.data.encryption-key=…one
      - 'text:{"data": "two"}'
      - null
      - {change: {refused: unreadable}, unset: kept, revert: {refused: unreadable}}

- of: ProxmoxStorage/data
  shared: [ignore, dependsOn, adoptOnce, renamedFrom, provider]
  prepare: [{pve: [POST, /storage, {storage: theirs, type: dir, path: /srv/data}]}]
  declare: {ProxmoxStorage/data: {name: data, type: dir, path: /srv/data, content: iso}}
  with: {key: content, field: content, next: [backup], old: 'storages.data.content=iso', new: 'storages.data.content=backup', other: {/metadata.name: theirs, name: theirs}}

- of: ProxmoxVM/db
  shared: [replication]
  declare: {ProxmoxVM/db: {vmid: 204, host: pve1, disks: {scsi0: {storage: tank, size: 1GiB}}}}

- of: ProxmoxContainer/ct
  shared: [replication]
  prepare: [{sim: [volumes, {volid: "shared:vztmpl/one.tar.xz", size: 1024}]}]
  declare:
    ProxmoxContainer/ct: {vmid: 400, host: pve1, osTemplate: {volume: "shared:vztmpl/one.tar.xz"}, rootfs: {storage: tank, size: 1GiB}}
