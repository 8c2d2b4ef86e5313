---
# An empty file makes `probebox merge` name a host that fails, where an old one would be counted.
- name: Start each host's results afresh
  delegate_to: localhost
  become: false
  block:
    - name: Make the folder for results
      ansible.builtin.file:
        path: "{{ probebox_results }}"
        state: directory
        mode: "0700"
    - name: Empty the host's file
      ansible.builtin.copy:
        content: ""
        dest: "{{ probebox_results }}/{{ inventory_hostname }}.jsonl"
        mode: "0600"

- name: Install probebox and its policy
  ansible.builtin.import_tasks: install.yml

- name: Run the recipe
  ansible.builtin.import_tasks: run.yml
