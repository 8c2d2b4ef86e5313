#include <stdio.h>

#include "probebox.h"

static pb_probe sleeps;

void recipe_start(void) {
    struct pb_query renamed = {"no_such_function", .or_else = PB_LIST("hrtimer_nanosleep")};
    pb_probe inner = pb_stand_by(&(struct pb_request){pb_find(&renamed), PB_LIST("mode")});
    struct pb_sites calls = pb_find(&(struct pb_query){"__x64_sys_clock_nanosleep"});
    sleeps = pb_stream(&(struct pb_request){calls, PB_LIST("mode?"), NULL, true, &inner});
}

static void print_each(const char *label, const pb_batch *batch, const char *field) {
    const struct pb_string *texts = pb_texts(batch, field);
    for (size_t i = 0; i < pb_size(batch); i++) {
        printf("%s %s\n", label, texts[i].text);
    }
}

void recipe_events(const pb_batch *batch) { print_each("returned", batch, "mode"); }
void recipe_finish(void) { print_each("unfinished", pb_unfinished(sleeps), "$comm"); }
