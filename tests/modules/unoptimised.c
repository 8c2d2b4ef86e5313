// SPDX-License-Identifier: MIT OR GPL-2.0
/* Built with -O0, so DWARF gives each parameter one place: the slot that the prologue stores it in. */
#include "pbtest.h"

static PROBED void pbtest_unoptimised(int round, long second, long third, long fourth, long fifth, long sixth,
				      long seventh)
{
	long sum = round + second; /* the sum is not known */

	pbtest_sink = sum + third + fourth + fifth + sixth + seventh; /* the sum is known */
}

void run_unoptimised(int round)
{
	pbtest_unoptimised(round, round + 200, 3, 4, 5, 6, round + 700);
}
