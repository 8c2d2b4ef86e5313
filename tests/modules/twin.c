// SPDX-License-Identifier: MIT OR GPL-2.0
#include "pbtest.h"

/* places.c has another. */
static PROBED int pbtest_twin(int round)
{
	return 2000 + round;
}

void run_twin_in_twin(int round)
{
	pbtest_sink = pbtest_twin(round);
}
