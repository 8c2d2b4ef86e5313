// Counts the calls of the functions that match a pattern.

#include "probebox.h"

static pb_probe calls;
static pb_table *table;

void recipe_start(void) {
    struct pb_sites sites = pb_find(&(struct pb_query){.place = pb_parameter("place").text});
    calls = pb_tally(&(struct pb_request){.sites = sites}, PB_LIST("$function"), NULL);

    table = pb_table_new("calls");
    pb_column(table, "function", "", PB_KEY);
    pb_column(table, "count", "", PB_SUM);
    pb_tick_every(PB_SECOND);
}

static void gather_rows(void) {
    struct pb_groups groups = pb_groups(calls);
    for (size_t i = 0; i < groups.count; i++) {
        const struct pb_group *group = &groups.items[i];
        PB_ROW(table, group->key.items[0], pb_unsigned(group->count));
    }
}

void recipe_tick(void) {
    gather_rows();
    pb_preview(table);
}

void recipe_finish(void) {
    gather_rows();
    pb_print(table);
}
