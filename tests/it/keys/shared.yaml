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
