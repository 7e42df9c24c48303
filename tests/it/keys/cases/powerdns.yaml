- name: settings
  of: DnsZone/lab.test
  needs: [powerdns]
  declare: {DnsZone/lab.test: {nameservers: [ns.example.test.], records: [{name: www, type: A, value: 192.0.2.1}]}}
  keys:
    kind: [primary, 'zone lab.test kind=Master', native, 'zone lab.test kind=Native', {default: 2}]
    soa.primary: [one.example.test., 'lab.test. \d+ SOA one', two.example.test., 'lab.test. \d+ SOA two', {default: 'lab.test. \d+ SOA ns'}]
    soa.contact: [ops@lab.test, 'lab.test. \d+ SOA \S+ ops.lab', a.b@lab.test, 'lab.test. \d+ SOA \S+ a\\.b', {default: 'lab.test. \d+ SOA \S+ hostmaster'}]
    soa.refresh: [101, 'lab.test. \d+ SOA (\S+ ){3}101 ', 2m, 'lab.test. \d+ SOA (\S+ ){3}120 ', {default: 'lab.test. \d+ SOA (\S+ ){3}10800 '}]
    soa.retry: [102, 'lab.test. \d+ SOA (\S+ ){4}102 ', 3m, 'lab.test. \d+ SOA (\S+ ){4}180 ', {default: 'lab.test. \d+ SOA (\S+ ){4}3600 '}]
    soa.expire: [103, 'lab.test. \d+ SOA (\S+ ){5}103 ', 4m, 'lab.test. \d+ SOA (\S+ ){5}240 ', {default: 'lab.test. \d+ SOA (\S+ ){5}604800 '}]
    soa.minimum: [104, 'lab.test. \d+ SOA … 104$', 5m, 'lab.test. \d+ SOA … 300$', {default: 'lab.test. \d+ SOA … 3600$'}]
    soa.ttl: [105, 'lab.test. 105 SOA', 6m, 'lab.test. 360 SOA', {default: 'lab.test. 3600 SOA'}]
    ttl: [106, 'www.lab.test. 106 A', 7m, 'www.lab.test. 420 A', {default: 'www.lab.test. 3600 A'}]
    nameserverTtl: [107, 'lab.test. 107 NS', 8m, 'lab.test. 480 NS', {default: 'lab.test. 3600 NS'}]
    transfer.addresses: [[192.0.2.0/28], 'metadata lab.test ALLOW-AXFR-FROM=…/28', [192.0.2.9], 'metadata lab.test ALLOW-AXFR-FROM=…2.9']
    transfer.alsoNotify: [[192.0.2.2], 'metadata lab.test ALSO-NOTIFY=…2.2', ["192.0.2.3:5300"], 'metadata lab.test ALSO-NOTIFY=…:5300']
    dnssec: [false, null, true, 'zone lab.test dnssec=true', {unset: orphans}]

- name: records
  of: DnsZone/lab.test
  born: true
  needs: [powerdns]
  prepare: [&reverse {dns: [POST, /zones, {name: 100.51.198.in-addr.arpa., kind: Native}]}]
  declare:
    DnsZone/lab.test:
      records: &records
        - {type: A, value: 192.0.2.1}
        - {name: type, value: example.test.}
        - {name: ttl, type: A, value: 192.0.2.2}
        - {name: value, type: AAAA}
        - {name: values, type: MX}
        - {name: string, type: TXT}
        - {name: strings, type: TXT}
        - {name: ptr, type: A, value: 198.51.100.6}
  keys:
    <<: &record-keys
      records.0.name: [one, 'one.lab.test. \d+ A', two.lab.test., 'two.lab.test. \d+ A', {unset: {refused: name}}]
      records.1.type: [CNAME, 'type.lab.test. \d+ CNAME', TXT, 'type.lab.test. \d+ TXT', {unset: {refused: type}}]
      records.2.ttl: [60, 'ttl.lab.test. 60 A', 2m, 'ttl.lab.test. 120 A']
      records.3.value: ["2001:db8::1", 'value… 2001:db8::1', "2001:db8::2", 'value… 2001:db8::2', {unset: {refused: value}}]
      records.4.values: [[10 a, 20 b], 'values… MX 20 b', [10 a, 30 c], 'values… MX 30 c', {unset: {refused: value}}]
      records.5.value: [{strings: [a, b]}, 'string.lab… "a" "b"', {strings: [a, c]}, 'string.lab… "a" "c"', {unset: {refused: value}}]
      records.6.values: [[{strings: [a, b]}], 'strings… "a" "b"', [{strings: [a, c]}], 'strings… "a" "c"', {unset: {refused: value}}]
      records.7.ptr: [true, '6.100.51.198.in-addr.arpa. \d+ PTR ptr', false, null]
    nameservers: [[one.example.test.], 'lab.test. \d+ NS one', [two.example.test.], 'lab.test. \d+ NS two', {unset: {refused: nameservers}}]

- name: identity
  of: DnsZone/zone
  born: true
  needs: [powerdns, second]
  declare: {DnsZone/zone: {nameservers: [ns.example.test.]}}
  keys:
    provider: [dns, 'zone ', dns-b, 'b/zone ', {default: 1, change: {refused: dns}}]
    name: [one.test, 'zone one.test ', two.test, 'zone two.test ', {always: {refused: one.test}}]

- name: secondaries
  of: DnsZone/lab.test
  born: true
  declare: {DnsZone/lab.test: {kind: secondary}}
  keys:
    primaries: [[127.0.0.2], 'zone lab.test masters=…127.0.0.2"', [127.0.0.3], 'zone lab.test masters=…127.0.0.3"', {unset: {refused: primaries}}]

- name: neighbours
  of: DnsZone/k8s.lab.test
  needs: [powerdns]
  declare:
    DnsZone/k8s.lab.test: {kind: primary, nameservers: [ns.example.test.]}
    DnsZone/lab.test: {nameservers: [ns.example.test.]}
    DnsZone/one.test: {kind: producer}
    DnsZone/two.test: {kind: producer}
    DnsTsigKey/one: {secret: {generated: one}}
    DnsTsigKey/two: {secret: {generated: two}}
  keys:
    catalog: [one.test, 'zone k8s.lab.test catalog=one', two.test, 'zone k8s.lab.test catalog=two']
    transfer.keys: [[one], 'metadata k8s.lab.test TSIG-ALLOW-AXFR=…one', [two], 'metadata k8s.lab.test TSIG-ALLOW-AXFR=…two']
    delegate: [true, 'comment k8s.lab.test. \d+ NS', false, null]

- name: settings
  of: DnsTsigKey/transfer
  born: true
  needs: [powerdns, second]
  declare: {DnsTsigKey/transfer: {secret: {generated: transfer}}}
  keys:
    providers: [[dns], 'key (?:one|two|transfer) ', [dns-b], 'b/key (?:one|two|transfer) ', {default: 1}]
    name: [one, '(b/)?key one ', two, '(b/)?key two ', {default: '(b/)?key transfer '}]
    algorithm: [hmac-sha512, '(b/)?key \S+ hmac-sha512', hmac-sha1, '(b/)?key \S+ hmac-sha1 ', {default: '(b/)?key (one|two|transfer) hmac-sha256'}]

- name: secret
  of: DnsTsigKey/transfer
  born: true
  needs: [powerdns]
  declare: {DnsTsigKey/transfer: {}}
  keys:
    secret: [text:Zmlyc3Qh, 'key transfer … Zmlyc3Qh', text:c2Vjb25k, 'key transfer … c2Vjb25k', {unset: {refused: secret}}]

- of: DnsTsigKey/transfer
  shared: [ignore, dependsOn, adopt, formerNames]
  needs: [powerdns]
  declare: {DnsTsigKey/transfer: {secret: {generated: transfer}, algorithm: hmac-sha256}}
  with: {key: algorithm, field: algorithm, next: hmac-sha512, old: key transfer hmac-sha256, new: key transfer hmac-sha512, ids: [DnsTsigKey/transfer]}

- name: exclusive
  of: DnsZone/lab.test
  born: true
  needs: [powerdns]
  declare: {DnsZone/lab.test: {nameservers: [ns.example.test.]}}
  probe: &strays
    - do:
        - dns:
            - PATCH
            - /zones/lab.test.
            - rrsets:
                - {name: one.lab.test., type: A, ttl: 60, changetype: REPLACE, records: [{content: 192.0.2.1}]}
                - {name: two.lab.test., type: A, ttl: 60, changetype: REPLACE, records: [{content: 192.0.2.2}]}
  keys:
    exclusive: [true, null, false, 'one.lab.test. 60 A', {default: 2}]

- name: what exclusive spares
  of: DnsZone/lab.test
  born: true
  needs: [powerdns]
  declare: {DnsZone/lab.test: {nameservers: [ns.example.test.], exclusive: true}}
  probe: *strays
  keys:
    ignore: [[one], 'one.lab.test. 60 A', ["t*/A"], 'two.lab.test. 60 A']

- of: DnsZone/zone
  shared: [ignore, dependsOn, adopt, renamedFrom]
  needs: [powerdns]
  declare: {DnsZone/zone: {name: lab.test, kind: native, nameservers: [ns.example.test.]}}
  with: {key: kind, field: kind, next: primary, old: zone lab.test kind=Native, new: zone lab.test kind=Master, ids: [DnsZone/zone]}

- name: records
  of: DnsRecords/more
  born: true
  needs: [powerdns]
  prepare: &zones
    - dns: [POST, /zones, {name: lab.test., kind: Native}]
    - dns: [POST, /zones, {name: other.test., kind: Native}]
    - *reverse
  declare: {DnsRecords/more: {zone: lab.test, records: *records}}
  keys: *record-keys

- name: places
  of: DnsRecords/more
  born: true
  needs: [powerdns, second]
  prepare: *zones
  declare: {DnsRecords/more: {records: [{name: www, type: A, value: 192.0.2.1}]}}
  keys:
    zone: [lab.test, '(b/)?www.lab.test', other.test, '(b/)?www.other.test', {unset: {refused: zone}}]
    provider: [dns-b, 'b/www', dns, 'www', {default: 2, change: {refused: to move it}, unset: {refused: to move it}}]
    ttl: [60, '(b/)?www\S+ 60 A', 2m, '(b/)?www\S+ 120 A', {default: '(b/)?www\S+ 3600 A'}]

- of: DnsRecords/more
  shared: [ignore, dependsOn]
  needs: [powerdns]
  prepare: *zones
  declare: &more {DnsRecords/more: {zone: lab.test, ttl: 60, records: [{name: www, type: A, value: 192.0.2.1}]}}
  with: {key: ttl, field: ttl, next: 120, old: www.lab.test. 60, new: www.lab.test. 120}

- name: adopt
  of: DnsRecords/more
  born: true
  needs: [powerdns]
  prepare: *zones
  declare: *more
  probe: [{set: {DnsRecords/more: null, Project/lab: {release: [DnsRecord/www.lab.test/A]}}}, {}]
  undo: [{set: {DnsRecords/more: {lifecycle.adopt: true}}}]
  keys:
    lifecycle.adopt: [true, 'comment www…trueup:v1', false, 'exit 2', {default: 2}]

# Records follow any manifest of their project, so a rename needs no notice, and takes none amiss.
- name: renamedFrom
  of: DnsRecords/more
  born: true
  needs: [powerdns]
  prepare: *zones
  declare: *more
  probe: [{set: {DnsRecords/more: {/metadata.name: former, lifecycle.renamedFrom: [more]}}}, {}]
  keys:
    lifecycle.renamedFrom: [[former], &moved 'comment www…DnsRecords/more ', [another], *moved, {default: 1}]
