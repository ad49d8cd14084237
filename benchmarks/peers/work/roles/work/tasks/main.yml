- name: Folders
  ansible.builtin.file:
    path: "/srv/work/{{ item }}"
    state: directory
    owner: root
    group: root
    mode: "0750"
  loop: "{{ work_folders }}"

- name: Templates
  ansible.builtin.template:
    src: app.conf.j2
    dest: "/srv/work/{{ item }}.conf"
    owner: root
    group: root
    mode: "0640"
  loop: "{{ work_files }}"

- name: Packages
  ansible.builtin.apt:
    name: "{{ work_packages }}"
    state: present

- name: Services
  ansible.builtin.systemd:
    name: "{{ item }}"
    state: started
    enabled: true
  loop: "{{ work_services }}"
