# What example-repo/k3s declares. The nodes go in parallel, and each zone takes one PATCH.
- hosts: nodes
  gather_facts: false
  module_defaults:
    group/community.proxmox.proxmox:
      api_host: 127.0.0.1
      api_port: "{{ pve.url.split(':')[2] }}"
      api_user: "{{ pve.token.split('!')[0] }}"
      api_token_id: "{{ pve.token.split('!')[1].split('=')[0] }}"
      api_token_secret: "{{ pve.token.split('=')[1] }}"
      validate_certs: true
  tasks:
    - name: Clone the template
      community.proxmox.proxmox_kvm:
        node: pve2
        clone: debian-12-cloud
        name: "{{ inventory_hostname }}"
        newid: "{{ vmid }}"
        target: "{{ host }}"
        storage: shared
        format: qcow2
    - name: Grow the disk
      community.proxmox.proxmox_disk:
        vmid: "{{ vmid }}"
        disk: scsi0
        size: 20G
        state: resized
    - name: Configure
      community.proxmox.proxmox_kvm:
        node: "{{ host }}"
        vmid: "{{ vmid }}"
        name: "{{ inventory_hostname }}"
        update: true
        onboot: true
        cores: 4
        memory: "{{ memory }}"
        ciuser: kube
        cipassword: "{{ node_password }}"
        sshkeys: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIDomeksoLbEe3cfTCZy1OVUuo7n2aylaJElvXvuwz7AD ops@lab.test
        nameservers: [192.0.2.53]
        ipconfig: {ipconfig0: "ip={{ address }}/24,gw=192.0.2.1"}
    - name: Start
      community.proxmox.proxmox_kvm:
        node: "{{ host }}"
        vmid: "{{ vmid }}"
        state: started

- hosts: localhost
  connection: local
  gather_facts: false
  vars:
    zones:
      lab.test.: |
        - {name: ns1.lab.test., type: A, ttl: 300, records: [{content: 192.0.2.53}]}
        - {name: lab.test., type: TXT, ttl: 300, records: [{content: '"v=spf1 -all"'}]}
        - {name: "*.apps.lab.test.", type: CNAME, ttl: 300, records: [{content: api.lab.test.}]}
        - name: api.lab.test.
          type: A
          ttl: 60
          records: [{content: 192.0.2.11}, {content: 192.0.2.12}, {content: 192.0.2.13}]
        {% for node in groups.nodes %}
        - {name: {{ node }}.lab.test., type: A, ttl: 86400, records: [{content: {{ hostvars[node].address }} }]}
        {% endfor %}
      2.0.192.in-addr.arpa.: |
        {% for node in groups.nodes %}
        - name: {{ hostvars[node].address.split('.')[3] }}.2.0.192.in-addr.arpa.
          type: PTR
          ttl: 86400
          records: [{content: {{ node }}.lab.test.}]
        {% endfor %}
  module_defaults:
    ansible.builtin.uri:
      headers: {X-API-Key: "{{ dns_key }}"}
      body_format: json
  tasks:
    - name: Create the zones
      ansible.builtin.uri:
        url: "{{ dns_url }}/api/v1/servers/localhost/zones"
        method: POST
        body: {name: "{{ item }}", kind: Native, nameservers: [ns1.lab.test.]}
        status_code: [201, 409]
      loop: "{{ zones | list }}"
    - name: Write the records
      ansible.builtin.uri:
        url: "{{ dns_url }}/api/v1/servers/localhost/zones/{{ item }}"
        method: PATCH
        body: {rrsets: "{{ zones[item] | from_yaml | map('combine', {'changetype': 'REPLACE'}) | list }}"}
        status_code: 204
      loop: "{{ zones | list }}"
