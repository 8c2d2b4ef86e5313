// SPDX-License-Identifier: MIT OR GPL-2.0
/* A live patch of one function in a module and one in the kernel itself. */
#include <linux/livepatch.h>
#include <linux/module.h>
#include <linux/seq_file.h>

static int pbpatch_patched(int round)
{
	return 2;
}

static int pbpatch_version_proc_show(struct seq_file *file, void *unused)
{
	seq_puts(file, "patched\n");
	return 0;
}

static struct klp_object objects[] = {
	{
		.name = "pbtest",
		.funcs = (struct klp_func[]){
			{ .old_name = "pbtest_patched", .new_func = pbpatch_patched },
			{},
		},
	},
	{
		.funcs = (struct klp_func[]){
			{ .old_name = "version_proc_show", .new_func = pbpatch_version_proc_show },
			{},
		},
	},
	{},
};

static struct klp_patch patch = { .mod = THIS_MODULE, .objs = objects };

static int __init pbpatch_init(void)
{
	return klp_enable_patch(&patch);
}

/* Without an exit function a module cannot be unloaded. */
static void __exit pbpatch_exit(void)
{
}

module_init(pbpatch_init);
module_exit(pbpatch_exit);
MODULE_DESCRIPTION("A live patch, for probebox's tests");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_INFO(livepatch, "Y");
