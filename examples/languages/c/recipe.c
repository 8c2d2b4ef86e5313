#include <stdlib.h>
#include <string.h>

#include "probebox.h"

struct totals {
    int64_t site;
    const char *function;
    uint64_t calls;
    int64_t bytes;
};

static struct totals *totals;
static size_t count;

static int by_site(const void *one, const void *other) {
    return (int)(((const struct totals *)one)->site - ((const struct totals *)other)->site);
}

void recipe_start(void) {
    struct pb_sites sites = pb_find(&(struct pb_query){.place = "nf_conntrack:*"});
    totals = calloc(sites.count, sizeof *totals);
    for (size_t i = 0; i < sites.count; i++) {
        struct pb_site site = sites.items[i];
        if (strncmp(site.function, "nf_ct", strlen("nf_ct")) == 0) {
            totals[count] = (struct totals){.site = site.id, .function = site.function};
            sites.items[count++] = site;
        }
    }
    sites.count = count;
    qsort(totals, count, sizeof *totals, by_site);
    pb_stream(&(struct pb_request){.sites = sites, .read = PB_LIST("len=skb->len")});
}

void recipe_events(const pb_batch *batch) {
    const int64_t *site = pb_numbers(batch, "$site");
    const int64_t *len = pb_numbers(batch, "len");
    for (size_t i = 0; i < pb_size(batch); i++) {
        struct totals *hit =
            bsearch(&(struct totals){.site = site[i]}, totals, count, sizeof *totals, by_site);
        hit->calls += 1;
        hit->bytes += len[i];
    }
}

void recipe_finish(void) {
    pb_table *table = pb_table_new("calls");
    pb_column(table, "function", "", PB_KEY);
    pb_column(table, "count", "", PB_SUM);
    pb_column(table, "packets", "bytes", PB_SUM);
    for (size_t i = 0; i < count; i++) {
        if (totals[i].calls) {
            PB_ROW(table, pb_text(totals[i].function), pb_unsigned(totals[i].calls),
                   pb_signed(totals[i].bytes));
        }
    }
    pb_print(table);
}
