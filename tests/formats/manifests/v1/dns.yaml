apiVersion: trueup/v1
kind: DnsZone
metadata: {name: lab.test}
spec:
  kind: native
  nameservers: [ns1]
  soa: {contact: ops@lab.test, minimum: 5m}
  ttl: 300
  records:
    - {name: ns1, type: A, value: 192.0.2.53}
    - {name: "@", type: MX, ttl: 1h, values: [10 ns1, 20 mx.example.test.]}
    - {name: bücher, type: TXT, value: 'say "hi"'}
---
apiVersion: trueup/v1
kind: DnsRecords
metadata: {name: visitors}
spec:
  zone: shared.test
  records:
    - {name: www, type: AAAA, value: "2001:DB8::1"}
