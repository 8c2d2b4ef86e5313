#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "probebox.h"

static pb_probe reads, returns;
static pb_table *log_table;

static void misbehave(const char *fault) {
    assert(strcmp(fault, "crash") != 0 && "as asked"); // the crash
    if (strcmp(fault, "place") == 0) {
        pb_find(&(struct pb_query){.place = "no_such_function"});
    }
    pb_fail(PB_INVALID, "no %s today", "tour");
}

static void try_wasi(void) {
    uint32_t chance = 0;
    getentropy(&chance, sizeof chance);
    sleep(3600);
    assert(!fopen("/etc/passwd", "r") && !getenv("PATH") && getchar() == EOF);
    fprintf(stderr, "time %lld chance %" PRIu32 "\n", (long long)time(NULL), chance);
}

static struct pb_sites look_around(void) {
    printf("%s %s größe %d\n", pb_release(), pb_architecture(), pb_modules().count > 0);
    pb_find(&(struct pb_query){.place = "no_such_function"});
    printf("not found %d\n", pb_catch()->kind == PB_NOT_FOUND);
    struct pb_definition definition = pb_parse("vfs_read count pos");
    printf("%s %s\n", definition.place.text, definition.values.items[1].text);
    struct pb_member member = pb_members("struct list_head").items[1];
    printf("%s %s %" PRId64 "\n", member.name, member.type_name, member.value);
    struct pb_source line = pb_lines("vfs_read").items[1];
    printf("%s %" PRIu32 "\n", line.file, line.line);
    struct pb_sites callees =
        pb_find(&(struct pb_query){.place = "ksys_read", .at_return = true, .callees = 1});
    printf("%zu %d\n", callees.count, callees.items[0].returns);
    printf("%s\n", pb_find(&(struct pb_query){.place = "notify_die"}).items[0].skip);

    struct pb_sites sites = pb_find(&(struct pb_query){.place = "vfs_re*",
                                                       .inlines = true,
                                                       .exclude = PB_LIST("*v", "*link"),
                                                       .section = ".text",
                                                       .file = "fs/*",
                                                       .regex = "read",
                                                       .taking = PB_LIST("struct file *")});
    for (size_t i = 0; i < sites.count; i++) {
        const struct pb_site *site = &sites.items[i];
        printf("%s %s+%" PRIu64 " %s %s %s\n", site->function, site->symbol, site->offset,
               site->module, site->section, site->kind);
        struct pb_source source = pb_sources(sites).items[i];
        struct pb_variable variable = pb_variables(site).items[2];
        printf("%s %" PRIu32 " %s %s %d %d\n", source.file, source.line, variable.type_name,
               variable.name, variable.parameter, variable.available);
    }
    return sites;
}

void recipe_start(void) {
    if (pb_parameter("fault").kind != PB_NULL) {
        misbehave(pb_parameter("fault").text);
        return;
    }
    try_wasi();
    struct pb_sites sites = look_around();
    struct pb_values sizes = pb_parameters("size");
    char filter[64];
    snprintf(filter, sizeof filter, "count == %" PRId64, sizes.items[sizes.count - 1].number);
    reads =
        pb_stream(&(struct pb_request){sites, PB_LIST("count", "bits=count:x64"), filter, false});
    returns = pb_tally(&(struct pb_request){sites, PB_LIST("got=$retval"), filter, true},
                       PB_LIST("$comm", "count"), "got");
    log_table = pb_table_new("log");
    pb_column(log_table, "command", "", PB_KEY);
    pb_column(log_table, "count", "bytes", PB_SUM);
    pb_column(log_table, "bits", "", PB_DERIVED);
    pb_tick_every(PB_SECOND / 10);
}

void recipe_events(const pb_batch *batch) {
    const struct pb_string *comm = pb_texts(batch, "$comm");
    const int64_t *count = pb_numbers(batch, "count");
    const struct pb_value *bits = pb_values(batch, "bits");
    for (size_t i = 0; i < pb_size(batch); i++) {
        PB_ROW(log_table, pb_text(comm[i].text), pb_signed(count[i]), bits[i]);
    }
    pb_append(log_table);
    pb_print_events(batch, (const uint32_t[]){0}, 1);
}

void recipe_tick(void) {
    pb_preview(log_table);
    struct pb_groups groups = pb_groups(returns);
    if (groups.count > 0 && groups.items[0].count >= 3) {
        pb_remove(reads);
        pb_stop();
    }
}

void recipe_finish(void) {
    struct pb_group group = pb_take_groups(returns).items[0];
    pb_table *table = pb_table_new("kinds");
    pb_column(table, "name", "", PB_KEY);
    pb_column(table, "least", "", PB_MIN);
    pb_column(table, "most", "", PB_MAX);
    PB_ROW(table, group.key.items[0], pb_signed(group.min), pb_signed(group.max));
    PB_ROW(table, group.key.items[1], pb_unsigned(group.count), pb_signed(group.sum));
    PB_ROW(table, pb_text(NULL), pb_signed(INT64_MIN), pb_unsigned(UINT64_MAX));
    PB_ROW(table, pb_boolean(true), pb_real(0.5), pb_hex(UINT64_MAX));
    pb_print(table);
    pb_histogram("got", "all", "bytes", group.buckets);
    printf("%zu left at %" PRIu64, pb_groups(returns).count, pb_now());
}
