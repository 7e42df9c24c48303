- name: description
  of: ProxmoxPool/web
  declare: {ProxmoxPool/web: {}}
  keys:
    description: [one, pools.web=one, two, pools.web=two, {default: 'pools.web=$'}]

- of: ProxmoxPool/web
  shared: [ignore, dependsOn, adopt, formerNames, provider, name]
  declare: {ProxmoxPool/web: {description: old}}
  with: {key: description, field: description, next: new, old: 'pools.web=old', new: 'pools.web=new', ids: [ProxmoxPool/web], named: 'pools.'}

- name: privileges
  of: ProxmoxRole/ops
  born: true
  declare: {ProxmoxRole/ops: {}}
  keys:
    privileges: [[VM.Audit, Sys.Audit], 'roles.ops.privs=Sys.Audit,VM.Audit$', [], 'roles.ops.privs=$', {unset: {refused: privileges}}]

- of: ProxmoxRole/ops
  shared: [ignore, dependsOn, adopt, formerNames, provider, name]
  declare: {ProxmoxRole/ops: {privileges: [VM.Audit]}}
  with: {key: privileges, field: privileges, next: [Sys.Audit], old: 'roles.ops.privs=VM.Audit', new: 'roles.ops.privs=Sys.Audit', ids: [ProxmoxRole/ops], named: 'roles.'}

- name: settings
  of: ProxmoxGroup/ops
  declare: {ProxmoxGroup/ops: {}}
  keys:
    description: [one, groups.ops.comment=one, two, groups.ops.comment=two]
    permissions: &permissions
      - [{path: /vms, role: PVEAuditor, propagate: false}]
      - acl path=/vms propagate=0 roleid=PVEAuditor type=(user|group) ugid=ops
      - [{path: /storage, role: PVEDatastoreUser, propagate: true}]
      - acl path=/storage propagate=1 roleid=PVEDatastoreUser type=(user|group) ugid=ops

- of: ProxmoxGroup/ops
  shared: [ignore, dependsOn, adopt, formerNames, provider, name]
  declare: {ProxmoxGroup/ops: {description: old}}
  with: {key: description, field: description, next: new, old: 'groups.ops.comment=old', new: 'groups.ops.comment=new', ids: [ProxmoxGroup/ops], named: 'groups.'}

- name: settings
  of: ProxmoxUser/ops
  declare: {ProxmoxUser/ops: {tokens: {ci: {deliver: store-token}}}, ProxmoxGroup/one: {}, ProxmoxGroup/two: {}}
  keys:
    enabled: [false, users.ops@pve.enable=0, true, users.ops@pve.enable=1, {default: 2}]
    expires: [2040-01-01, users.ops@pve.expire=2208988800, "2040-01-01T02:00:00+01:00", users.ops@pve.expire=2208992400, {default: users.ops@pve.expire=0}]
    firstName: [one, users.ops@pve.firstname=one, two, users.ops@pve.firstname=two]
    lastName: [one, users.ops@pve.lastname=one, two, users.ops@pve.lastname=two]
    email: [one@lab.test, users.ops@pve.email=one@, two@lab.test, users.ops@pve.email=two@]
    groups: [[one, two], users.ops@pve.groups=one.two, [two], users.ops@pve.groups=two]
    description: [one, users.ops@pve.comment=one, two, users.ops@pve.comment=two]
    permissions: *permissions
    tokens.ci.description: [one, users.ops@pve.tokens.ci.comment=one, two, users.ops@pve.tokens.ci.comment=two]
    tokens.ci.expires: [2040-01-01, users.ops@pve.tokens.ci.expire=2208988800, never, users.ops@pve.tokens.ci.expire=0, {default: 2}]
    tokens.ci.permissions:
      - [{path: /vms, role: PVEAuditor, propagate: false}]
      - users.ops@pve.tokens.ci.privsep=1 && acl path=/vms propagate=0 roleid=PVEAuditor type=token
      - [{path: /sdn, role: PVESDNUser, propagate: true}]
      - users.ops@pve.tokens.ci.privsep=1 && acl path=/sdn propagate=1 roleid=PVESDNUser type=token
      - {default: users.ops@pve.tokens.ci.privsep=0}

- name: what counts at creation
  of: ProxmoxUser/ops
  born: true
  prepare: [{config: {commands.other: {run: [cat]}}}]
  declare: {ProxmoxUser/ops: {tokens: {ci: {}}}}
  keys:
    password: ['text:password one', users.ops@pve.password=password one, 'text:password two', null, {always: kept}]
    tokens.ci.deliver: [store-token, users.ops@pve.tokens.ci, other, null, {always: kept}]

- name: realm
  of: ProxmoxUser/ops
  born: true
  declare: {ProxmoxUser/ops: {}}
  keys:
    realm: [pve, users.ops@pve, pam, users.ops@pam, {default: 1, change: {refused: ops@pve}}]

- name: name
  of: ProxmoxUser/ops
  born: true
  declare: {ProxmoxUser/ops: {}}
  keys:
    name: [ops, users.ops@pve, other, users.other@pve, {default: 1, change: {refused: ops@pve}}]

- of: ProxmoxUser/ops
  shared: [ignore, dependsOn, adoptOnce, renamedFrom, provider]
  prepare: [{pve: [POST, /access/users, {userid: theirs@pve}]}]
  declare: {ProxmoxUser/ops: {name: ops, description: old}}
  with: {key: description, field: description, next: new, old: 'users.ops@pve.comment=old', new: 'users.ops@pve.comment=new', other: {/metadata.name: theirs, name: theirs}}
