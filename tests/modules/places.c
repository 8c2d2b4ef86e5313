// SPDX-License-Identifier: MIT OR GPL-2.0
/* Functions that are hard to find, or to follow from entry to return. */
#include <linux/delay.h>

#include "pbtest.h"

static PROBED int pbtest_plain(int round)
{
	return round + 1;
}

void run_plain(int round)
{
	pbtest_sink = pbtest_plain(round);
}

static PROBED __section(".text.unlikely") int pbtest_unlikely(int round)
{
	return round + 2;
}

void run_unlikely(int round)
{
	pbtest_sink = pbtest_unlikely(round);
}

/* twin.c has another. */
static PROBED int pbtest_twin(int round)
{
	return 1000 + round;
}

void run_twin_in_places(int round)
{
	pbtest_sink = pbtest_twin(round);
}

/* Names of 100 characters that differ in the last. */
#define LONG_NAME(last) pbtest_long_01234567890123456789012345678901234567890123456789012345678901234567890123456789012345_##last

static PROBED int LONG_NAME(a)(int round)
{
	return round + 3;
}

static PROBED int LONG_NAME(b)(int round)
{
	return round + 4;
}

void run_long_a(int round)
{
	pbtest_sink = LONG_NAME(a)(round);
}

void run_long_b(int round)
{
	pbtest_sink = LONG_NAME(b)(round);
}

static __always_inline void pbtest_inlined(int amount)
{
	pbtest_sink += amount;
}

static PROBED void pbtest_container(int round, int other)
{
	pbtest_sink = 0;
	pbtest_inlined(round);
	pbtest_sink = 1;
	pbtest_inlined(other);
}

void run_inlined(int round)
{
	pbtest_container(round, round + 500);
}

static PROBED int pbtest_recurse(int depth)
{
	/* The store after the call keeps it from becoming a loop. */
	if (depth > 1)
		pbtest_sink = pbtest_recurse(depth - 1);
	return depth;
}

void run_recurse(int round)
{
	pbtest_sink = pbtest_recurse(5);
}

static PROBED int pbtest_sleep(unsigned int milliseconds)
{
	msleep(milliseconds);
	return milliseconds;
}

void run_sleep(int round)
{
	pbtest_sink = pbtest_sleep(50);
}

/* pbpatch.c replaces this. */
static PROBED int pbtest_patched(int round)
{
	return 1;
}

void run_patched(int round)
{
	pbtest_sink = pbtest_patched(round);
}
