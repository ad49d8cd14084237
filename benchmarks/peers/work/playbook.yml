- hosts: all
  become: true
  gather_facts: false
  roles: [work]
