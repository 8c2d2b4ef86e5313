/* Builds as a program, a kernel and a module, with a loop, inlined copies and calls. */
#include "btf.c"

asm(".text; .globl _stext; _stext:");

static inline int weigh(struct item *item, int round)
{
	int bits = item->bits + round;
	return f(item, bits & 1);
}

static __attribute__((noinline)) int twice(int number) { return number * 2; }

int walk(struct item *item, int rounds)
{
	int sum = weigh(&variable, 0);
	for (int round = 0; round < rounds; round++) {
		if (__builtin_expect(!item, 0))
			__builtin_trap();
		sum += weigh(item, round);
		item = item->next;
	}
	return twice(sum);
}
