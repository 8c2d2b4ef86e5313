---
- name: Install probebox
  when: probebox_package | length > 0
  block:
    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ probebox_package }}"
        dest: "{{ probebox_folder }}/"
        mode: "0644"
    - name: Install the package
      ansible.builtin.apt:
        deb: "{{ probebox_folder }}/{{ probebox_package | basename }}"

- name: Install the policy
  when: probebox_policy | length > 0
  block:
    - name: Make the policy's folder
      ansible.builtin.file:
        path: /etc/probebox
        state: directory
        owner: root
        group: root
        mode: "0755"
    - name: Copy the policy
      ansible.builtin.copy:
        src: "{{ probebox_policy }}"
        dest: /etc/probebox/policy.toml
        owner: root
        group: root
        mode: "0644"
