/* SPDX-License-Identifier: MIT OR GPL-2.0 */
#include <linux/types.h>

/* Keeps a function whole, under its own name, with its parameters where the ABI puts them. */
#define PROBED __attribute__((noipa))

/* Stored to, so that the compiler keeps what is computed. */
extern volatile long pbtest_sink;

/* Each makes one round of calls. `round` counts from 0. */
void run_plain(int round);
void run_unlikely(int round);
void run_twin_in_places(int round);
void run_twin_in_twin(int round);
void run_long_a(int round);
void run_long_b(int round);
void run_inlined(int round);
void run_recurse(int round);
void run_sleep(int round);
void run_patched(int round);
void run_arguments(int round);
void run_fail(int round);
void run_item(int round);
void run_null(int round);
void run_bad(int round);
void run_locations(int round);
void run_unoptimised(int round);
