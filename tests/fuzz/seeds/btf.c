/* One of each kind of type. */
enum colour { RED, GREEN = -5 };
typedef const volatile unsigned long word;
struct other;

struct item {
	int bits : 3;
	enum colour colour;
	char label[8];
	union {
		struct item *next;
		word address;
	};
	struct other *other;
	float weight;
} variable;

int f(struct item *restrict item, _Bool flag) { return flag; }
