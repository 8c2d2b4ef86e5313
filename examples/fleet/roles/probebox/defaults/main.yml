---
# Paths are on the machine that runs Ansible. Make them absolute.

# The .deb to install. Empty if the hosts have probebox already.
probebox_package: ""
# The file to install as /etc/probebox/policy.toml. Empty leaves each host's own.
probebox_policy: ""
# A .wasm file with its .minisig beside it, or the name of a bundled recipe.
probebox_recipe: "{{ undef(hint='set probebox_recipe to a signed .wasm file or a bundled recipe') }}"
# The options of `probebox run`, which may differ between hosts, and the recipe's own, which may not.
probebox_options: [--duration, 10s]
probebox_args: []
# The folder that gets a HOST.jsonl for each host.
probebox_results: "{{ lookup('ansible.builtin.env', 'PWD') }}/results"
# Where each host keeps the package, the recipe and its last results.
probebox_folder: /opt/probebox
