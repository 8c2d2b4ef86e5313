// SPDX-License-Identifier: MIT OR GPL-2.0
/* Functions that are passed known values. */
#include <linux/errno.h>
#include <linux/stddef.h>
#include <linux/string.h>

#include "pbtest.h"

enum pbtest_colour { PBTEST_RED, PBTEST_GREEN = 5, PBTEST_BLUE };

struct pbtest_item {
	int id;
	unsigned int low : 3;
	unsigned int middle : 7;
	int negative : 5;
	enum pbtest_colour colour;
	const char *name;
	char label[8];
	u16 numbers[4];
	union {
		struct pbtest_item *next;
		u32 next_halves[2];
	};
	u8 bytes[24];
};

static struct pbtest_item second = { .id = 2, .name = "second" };

static struct pbtest_item first = {
	.id = 1,
	.low = 5,
	.middle = 100,
	.negative = -3,
	.colour = PBTEST_GREEN,
	.name = "first",
	.label = "label",
	.numbers = { 10, 20, 30, 40 },
	.next = &second,
	.bytes = { [20] = 77 },
};

int pbtest_global = 4242;

/* On x86-64 the last two are passed on the stack. */
static PROBED long pbtest_arguments(int round, s8 tiny, u16 small, long negative, u64 wide,
				    const char *text, bool seventh, int eighth)
{
	long sum = round + tiny + small + negative;

	pbtest_sink = sum;
	pbtest_sink = wide + text[0] + seventh + eighth;
	return sum;
}

void run_arguments(int round)
{
	pbtest_sink = pbtest_arguments(round, -8, 65000, -5000000000L, 0x1122334455667788, "hello", true, 88);
}

static PROBED int pbtest_fail(int round)
{
	return -EINVAL;
}

void run_fail(int round)
{
	pbtest_sink = pbtest_fail(round);
}

/* Never follows the pointer, so it may be anything. */
static PROBED void pbtest_item(struct pbtest_item *item, int round)
{
	pbtest_sink = (long)item + round;
}

void run_item(int round)
{
	const void *address = &second;

	memcpy(first.bytes + 3, &address, sizeof(address));
	pbtest_item(&first, round);
}

void run_null(int round)
{
	pbtest_item(NULL, round);
}

/* An address in the kernel's half, in a hole that x86-64 leaves unmapped. */
void run_bad(int round)
{
	pbtest_item((struct pbtest_item *)0xffffffffffe01000UL, round);
}
