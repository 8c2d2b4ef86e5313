// SPDX-License-Identifier: MIT OR GPL-2.0
/* Variables that the optimiser keeps in odd places. Tests find the lines by their comments. */
#include <linux/compiler.h>

#include "pbtest.h"

struct pbtest_pair {
	long left, right;
};

struct pbtest_large {
	long words[4];
};

static PROBED void pbtest_clobber(long a, long b, long c, long d, long e, long f)
{
	pbtest_sink = a + b + c + d + e + f;
}

static __always_inline void pbtest_pass_on(long amount)
{
	pbtest_clobber(amount, 0, 0, 0, 0, 0);
}

static PROBED void pbtest_locations(struct pbtest_pair pair, long kept, long spent)
{
	const int fixed = -77;
	long ahead = kept + 3;
	struct pbtest_pair copy = { pair.right, 9 };
	volatile long stacked = kept * 2;

	pbtest_sink = spent;
	pbtest_clobber(1, 2, 3, 4, 5, 6);
	pbtest_sink = kept; /* after the call */
	kept += 100; /* before the change */
	pbtest_sink = stacked; /* after the change */
	pbtest_pass_on(kept);
	pbtest_clobber(pair.left, copy.left, copy.right, fixed, 0, 0);
	(void)ahead;
}

/* Becomes an .isra clone that takes `pair->right` and `scale`, in the first two registers. */
static noinline void pbtest_clone(long unused, struct pbtest_pair *pair, long scale)
{
	pbtest_sink = pair->right * scale;
}

/* `large` goes on the stack and takes no register. */
static PROBED void pbtest_by_value(int before, struct pbtest_pair pair, struct pbtest_large large, int after)
{
	pbtest_sink = before + pair.left + pair.right + large.words[2] + after;
}

void run_locations(int round)
{
	struct pbtest_pair pair = { round + 10, round + 20 };
	struct pbtest_large large = { { 31, 32, 33, 34 } };

	pbtest_locations(pair, round + 1000, round + 2000);
	pbtest_clone(round + 1, &pair, round + 7);
	pbtest_by_value(round + 5, pair, large, round + 40);
}
