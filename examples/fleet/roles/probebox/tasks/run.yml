---
- name: Copy the recipe and its signature
  when: probebox_recipe.endswith('.wasm')
  ansible.builtin.copy:
    src: "{{ probebox_recipe }}{{ item }}"
    dest: "{{ probebox_folder }}/"
    mode: "0644"
  loop: ["", .minisig]

# A task that fails before probebox starts must not leave an earlier run's results to be fetched.
- name: Remove the last run's results
  ansible.builtin.file:
    path: "{{ probebox_folder }}/results.jsonl"
    state: absent
  changed_when: false

- name: Trace, and fetch even the results of a run that fails
  block:
    - name: Trace
      vars:
        probebox_words: "{{ probebox_options + [probebox_recipe | basename] + probebox_args }}"
      ansible.builtin.shell: |
        set -e
        mkdir -p {{ probebox_folder | quote }}
        cd {{ probebox_folder | quote }}
        install -m 600 /dev/null results.jsonl
        exec probebox run --json {{ probebox_words | map('quote') | join(' ') }} >results.jsonl
      changed_when: false
  always:
    - name: Fetch the results
      ansible.builtin.fetch:
        src: "{{ probebox_folder }}/results.jsonl"
        dest: "{{ probebox_results }}/{{ inventory_hostname }}.jsonl"
        flat: true
