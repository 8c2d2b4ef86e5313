---
# Runs one recipe on every host of the inventory. See docs/fleet.md.
- name: Trace the fleet
  hosts: all
  become: true
  gather_facts: false
  roles:
    - probebox
