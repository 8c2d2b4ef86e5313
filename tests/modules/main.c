// SPDX-License-Identifier: MIT OR GPL-2.0
/* Writing "ACTION N" to /proc/pbtest makes N rounds of that action's calls, in the writer's thread. */
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/sched.h>
#include <linux/uaccess.h>

#include "pbtest.h"

volatile long pbtest_sink;

#define ACTION(name) { #name, run_##name }

static const struct {
	const char *name;
	void (*run)(int round);
} actions[] = {
	ACTION(plain),
	ACTION(unlikely),
	ACTION(twin_in_places),
	ACTION(twin_in_twin),
	ACTION(long_a),
	ACTION(long_b),
	ACTION(inlined),
	ACTION(recurse),
	ACTION(sleep),
	ACTION(patched),
	ACTION(arguments),
	ACTION(fail),
	ACTION(item),
	ACTION(null),
	ACTION(bad),
	ACTION(locations),
	ACTION(unoptimised),
};

static ssize_t take_request(struct file *file, const char __user *text, size_t size, loff_t *position)
{
	char request[64] = "", name[32];
	int rounds, round, i;

	if (size >= sizeof(request) || copy_from_user(request, text, size) ||
	    sscanf(request, "%31s %d", name, &rounds) != 2)
		return -EINVAL;

	for (i = 0; i < ARRAY_SIZE(actions); i++) {
		if (strcmp(name, actions[i].name))
			continue;
		for (round = 0; round < rounds; round++) {
			actions[i].run(round);
			cond_resched();
		}
		return size;
	}
	return -ENOENT;
}

static const struct proc_ops requests = { .proc_write = take_request };

static int __init pbtest_init(void)
{
	return proc_create("pbtest", 0222, NULL, &requests) ? 0 : -ENOMEM;
}

static void __exit pbtest_exit(void)
{
	remove_proc_entry("pbtest", NULL);
}

module_init(pbtest_init);
module_exit(pbtest_exit);
MODULE_DESCRIPTION("Functions with known arguments, for probebox's tests");
MODULE_LICENSE("Dual MIT/GPL");
