#include "probebox.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "imports.h"

#define TEXT(string) (string), strlen(string)
#define AS(type, list) ((struct type){(list).items, (list).count})

struct pb_batch {
    handle handle;
    size_t size;
};

struct pb_table {
    handle handle;
    struct pb_values *rows;
    size_t count;
    size_t capacity;
};

// Memory

struct block {
    struct block *older;
    _Alignas(uint64_t) char bytes[];
};

// What the current callback has been given.
static struct block *blocks;

static void *enough(void *memory) {
    if (!memory) {
        abort();
    }
    return memory;
}

// The spare zero at the end makes a C string of each of the host's strings.
static void *allocate(size_t size) {
    struct block *block = enough(calloc(1, sizeof *block + size + 1));
    block->older = blocks;
    blocks = block;
    return block->bytes;
}

// How the host asks for room. Nothing needs more than a block's alignment.
__attribute__((export_name("cabi_realloc"))) void *cabi_realloc(void *old, size_t old_size,
                                                                size_t alignment, size_t size) {
    (void)alignment;
    void *memory = allocate(size);
    return old ? memcpy(memory, old, old_size < size ? old_size : size) : memory;
}

// Errors

static struct result outcome;

void pb_fail(enum pb_error_kind kind, const char *format, ...) {
    if (outcome.failed) {
        return;
    }
    enum { LONGEST = 4096 };
    char *message = allocate(LONGEST);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, LONGEST, format, arguments);
    va_end(arguments);
    outcome = (struct result){.failed = true, .error = {(uint8_t)kind, TEXT(message)}};
}

const struct pb_error *pb_catch(void) {
    if (!outcome.failed) {
        return NULL;
    }
    outcome.failed = false;
    return memcpy(allocate(sizeof outcome.error), &outcome.error, sizeof outcome.error);
}

// Where an import leaves its result.
static struct result answer;

// Calls an import unless an error is pending, and gives its result, which is all zero on failure.
#define ASK(import, ...) (outcome.failed ? (void)0 : import(__VA_ARGS__, &answer), checked())

static struct result checked(void) {
    if (!outcome.failed && answer.failed) {
        outcome = answer;
    }
    static const struct result nothing = {.definition = {{NULL, 0}, {NULL, 0}}};
    return outcome.failed ? nothing : answer;
}

// Callbacks

__attribute__((weak)) void recipe_events(const pb_batch *batch) { (void)batch; }
__attribute__((weak)) void recipe_tick(void) {}
__attribute__((weak)) void recipe_finish(void) {}

static struct result *end_call(void) {
    fflush(NULL);
    // The host has yet to read an error's message, and makes no call after that.
    while (blocks && !outcome.failed) {
        struct block *older = blocks->older;
        free(blocks);
        blocks = older;
    }
    return &outcome;
}

EXPORT("start") struct result *probebox_start(void) {
    recipe_start();
    blocks = NULL;
    return end_call();
}

EXPORT("events") struct result *probebox_events(handle batch) {
    recipe_events(&(pb_batch){batch, batch_size(batch)});
    batch_drop(batch);
    return end_call();
}

EXPORT("tick") struct result *probebox_tick(void) {
    recipe_tick();
    return end_call();
}

EXPORT("finish") struct result *probebox_finish(void) {
    recipe_finish();
    return end_call();
}

// Values

struct pb_value pb_boolean(bool boolean) {
    return (struct pb_value){PB_BOOLEAN, {.boolean = boolean}};
}
struct pb_value pb_signed(int64_t number) {
    return (struct pb_value){PB_SIGNED, {.number = number}};
}
struct pb_value pb_unsigned(uint64_t bits) {
    return (struct pb_value){PB_UNSIGNED, {.bits = bits}};
}
struct pb_value pb_hex(uint64_t bits) { return (struct pb_value){PB_HEX, {.bits = bits}}; }
struct pb_value pb_real(double real) { return (struct pb_value){PB_REAL, {.real = real}}; }

struct pb_value pb_text(const char *text) {
    return (struct pb_value){
        .kind = text ? PB_TEXT : PB_NULL, .text = text, .text_length = text ? strlen(text) : 0};
}

// The run and the target

struct pb_values pb_parameters(const char *name) {
    struct pb_values values;
    run_parameter(TEXT(name), &values);
    return values;
}

struct pb_value pb_parameter(const char *name) {
    struct pb_values values = pb_parameters(name);
    return values.count ? values.items[0] : pb_text(NULL);
}

void pb_tick_every(uint64_t nanoseconds) { run_tick_every(nanoseconds); }
uint64_t pb_now(void) { return run_now(); }
void pb_stop(void) { run_stop(); }

const char *pb_release(void) {
    struct pb_string release;
    target_release(&release);
    return release.text;
}

const char *pb_architecture(void) {
    struct pb_string architecture;
    target_architecture(&architecture);
    return architecture.text;
}

struct pb_strings pb_modules(void) {
    target_modules(&answer);
    struct list modules = checked().list;
    return AS(pb_strings, modules);
}

// Symbols

static void set(void (*method)(handle, STRING), handle resource, const char *text) {
    if (text) {
        method(resource, TEXT(text));
    }
}

static void set_each(void (*method)(handle, STRING), handle resource, const char *const *texts) {
    for (; texts && *texts; texts++) {
        set(method, resource, *texts);
    }
}

struct pb_sites pb_find(const struct pb_query *query) {
    handle search = query_new(TEXT(query->place ? query->place : ""));
    set_each(query_or_else, search, query->or_else);
    if (query->at_return) {
        query_at_return(search);
    }
    if (query->inlines) {
        query_with_inlines(search);
    }
    query_with_callees(search, query->callees);
    set_each(query_exclude, search, query->exclude);
    set(query_in_section, search, query->section);
    set(query_in_file, search, query->file);
    set(query_matching, search, query->regex);
    set_each(query_taking, search, query->taking);

    struct pb_sites sites = {0};
    size_t size = sizeof *sites.items;
    size_t capacity = 0;
    for (struct list page; (page = ASK(query_next_page, search).list).count;) {
        if (!sites.items || sites.count + page.count > capacity) {
            capacity = (2 * sites.count) + page.count;
            sites.items = cabi_realloc(sites.items, sites.count * size, 0, capacity * size);
        }
        memcpy(sites.items + sites.count, page.items, page.count * size);
        sites.count += page.count;
    }
    query_drop(search);
    return outcome.failed ? (struct pb_sites){0} : sites;
}

static const uint32_t *ids(struct pb_sites sites) {
    uint32_t *ids = allocate(sites.count * sizeof *ids);
    for (size_t i = 0; i < sites.count; i++) {
        ids[i] = sites.items[i].id;
    }
    return ids;
}

struct pb_sources pb_sources(struct pb_sites sites) {
    struct list found = ASK(symbols_sources, ids(sites), sites.count).list;
    struct pb_source *sources = allocate(sites.count * sizeof *sources);
    for (size_t i = 0; i < found.count; i++) {
        sources[i] = ((struct optional_source *)found.items)[i].source;
    }
    return (struct pb_sources){sources, found.count};
}

struct pb_variables pb_variables(const struct pb_site *site) {
    struct list variables = ASK(symbols_variables, site->id).list;
    return AS(pb_variables, variables);
}

struct pb_sources pb_lines(const char *place) {
    struct list lines = ASK(symbols_lines, TEXT(place)).list;
    return AS(pb_sources, lines);
}

struct pb_members pb_members(const char *type_name) {
    struct list members = ASK(symbols_members, TEXT(type_name)).list;
    return AS(pb_members, members);
}

// Probes

struct pb_definition pb_parse(const char *text) { return ASK(probes_parse, TEXT(text)).definition; }

static handle describe(const struct pb_request *request) {
    handle described = request_new(ids(request->sites), request->sites.count);
    set_each(request_read, described, request->read);
    set(request_filter, described, request->filter);
    if (request->paired) {
        request_pair(described);
    }
    if (request->fill_from) {
        request_fill_from(described, *request->fill_from);
    }
    return described;
}

static pb_probe attach(void (*method)(handle, struct result *), const struct pb_request *request) {
    handle described = describe(request);
    pb_probe probe = ASK(method, described).probe;
    request_drop(described);
    return probe;
}

pb_probe pb_stream(const struct pb_request *request) { return attach(request_stream, request); }
pb_probe pb_stand_by(const struct pb_request *request) { return attach(request_stand_by, request); }

pb_probe pb_tally(const struct pb_request *request, const char *const *keys, const char *measure) {
    size_t count = 0;
    while (keys && keys[count]) {
        count++;
    }
    struct pb_string *strings = allocate(count * sizeof *strings);
    for (size_t i = 0; i < count; i++) {
        strings[i] = (struct pb_string){TEXT(keys[i])};
    }
    handle described = describe(request);
    pb_probe probe =
        ASK(request_tally, described, strings, count, measure != NULL, TEXT(measure ? measure : ""))
            .probe;
    request_drop(described);
    return probe;
}

struct pb_groups pb_groups(pb_probe tally) {
    struct list groups = ASK(probes_groups, tally).list;
    return AS(pb_groups, groups);
}

struct pb_groups pb_take_groups(pb_probe tally) {
    struct list groups = ASK(probes_take_groups, tally).list;
    return AS(pb_groups, groups);
}

const pb_batch *pb_unfinished(pb_probe probe) {
    pb_batch *calls = allocate(sizeof *calls);
    calls->handle = ASK(probes_unfinished, probe).batch;
    calls->size = outcome.failed ? 0 : batch_size(calls->handle);
    return calls;
}

void pb_remove(pb_probe probe) { ASK(probes_remove, probe); }

// Events

size_t pb_size(const pb_batch *batch) { return batch->size; }

const int64_t *pb_numbers(const pb_batch *batch, const char *field) {
    const int64_t *column = ASK(batch_numbers, batch->handle, TEXT(field)).list.items;
    return column ? column : allocate(batch->size * sizeof *column);
}

const struct pb_value *pb_values(const pb_batch *batch, const char *field) {
    const struct pb_value *column = ASK(batch_values, batch->handle, TEXT(field)).list.items;
    return column ? column : allocate(batch->size * sizeof *column);
}

const struct pb_string *pb_texts(const pb_batch *batch, const char *field) {
    struct pb_string *column = ASK(batch_texts, batch->handle, TEXT(field)).list.items;
    if (!column) {
        column = allocate(batch->size * sizeof *column);
        for (size_t i = 0; i < batch->size; i++) {
            column[i].text = "";
        }
    }
    return column;
}

void pb_print_events(const pb_batch *batch, const uint32_t *positions, size_t count) {
    if (!outcome.failed) {
        batch_print(batch->handle, positions != NULL, positions, count);
    }
}

// Output

pb_table *pb_table_new(const char *name) {
    pb_table *table = enough(calloc(1, sizeof *table));
    table->handle = table_new(TEXT(name));
    return table;
}

void pb_column(pb_table *table, const char *name, const char *unit, enum pb_role role) {
    table_column(table->handle, TEXT(name), TEXT(unit), role);
}

void pb_row(pb_table *table, const struct pb_value *cells, size_t count) {
    if (table->count == table->capacity) {
        table->capacity = (2 * table->capacity) + 16;
        table->rows = enough(realloc(table->rows, table->capacity * sizeof *table->rows));
    }
    // One allocation holds the cells, and then their texts.
    size_t size = count * sizeof *cells;
    for (size_t i = 0; i < count; i++) {
        size += cells[i].kind == PB_TEXT ? cells[i].text_length : 0;
    }
    struct pb_value *copy = enough(malloc(size + 1));
    char *texts = (char *)(copy + count);
    for (size_t i = 0; i < count; i++) {
        copy[i] = cells[i];
        if (cells[i].kind == PB_TEXT) {
            copy[i].text = memcpy(texts, cells[i].text, cells[i].text_length);
            texts += cells[i].text_length;
        }
    }
    table->rows[table->count++] = (struct pb_values){copy, count};
}

static void write_rows(pb_table *table, void (*method)(handle, LIST)) {
    if (!outcome.failed) {
        method(table->handle, table->rows, table->count);
    }
    while (table->count) {
        free(table->rows[--table->count].items);
    }
}

void pb_print(pb_table *table) { write_rows(table, table_print); }
void pb_append(pb_table *table) { write_rows(table, table_append); }
void pb_preview(pb_table *table) { write_rows(table, table_preview); }

void pb_histogram(const char *name, const char *key, const char *unit, struct pb_buckets buckets) {
    if (!outcome.failed) {
        output_histogram(TEXT(name), TEXT(key), TEXT(unit), buckets.items, buckets.count);
    }
}
