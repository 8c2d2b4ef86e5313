// Write probebox recipes in C.
//
// Memory: free nothing. What these functions return during recipe_start lasts for the whole run,
// and what they return later lasts until the callback returns. Every string ends with a NUL.
//
// Errors stick: after one, every list is empty, every column is blank and nothing is written, and
// the run ends with that error when the callback returns. So most recipes check nothing.
#ifndef PROBEBOX_H
#define PROBEBOX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PB_SECOND UINT64_C(1000000000)
// A list of strings, as in PB_LIST("$pid", "$comm").
#define PB_LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define PB_ARRAY(type)                                                                             \
    {                                                                                              \
        type *items;                                                                               \
        size_t count;                                                                              \
    }

// Callbacks. A recipe defines the first, and those of the others that it needs.

typedef struct pb_batch pb_batch;

// Selects sites and asks for probes.
void recipe_start(void);
// Takes the next events of the probes that stream.
void recipe_events(const pb_batch *batch);
// Called at the interval given to pb_tick_every.
void recipe_tick(void);
// Reports, once recording has stopped and every event has been delivered.
void recipe_finish(void);

// Errors

enum pb_error_kind { PB_INVALID, PB_NOT_FOUND, PB_UNAVAILABLE, PB_OTHER };

struct pb_error {
    uint8_t kind;
    const char *message;
    size_t message_length;
};

// Ends the run with this message when the callback returns. PB_INVALID is for wrong arguments.
__attribute__((format(printf, 2, 3))) void pb_fail(enum pb_error_kind kind, const char *format,
                                                   ...);
// Returns the pending error, or NULL, and lets the recipe go on.
const struct pb_error *pb_catch(void);

// Values

enum pb_value_kind { PB_NULL, PB_BOOLEAN, PB_SIGNED, PB_UNSIGNED, PB_HEX, PB_REAL, PB_TEXT };

// A parameter, a value from an event, or a cell of a table.
struct pb_value {
    uint8_t kind;
    union {
        bool boolean;
        int64_t number;
        uint64_t bits;
        double real;
        struct {
            const char *text;
            size_t text_length;
        };
    };
};
struct pb_values PB_ARRAY(struct pb_value);
struct pb_string {
    const char *text;
    size_t length;
};
struct pb_strings PB_ARRAY(struct pb_string);

struct pb_value pb_boolean(bool boolean);
struct pb_value pb_signed(int64_t number);
struct pb_value pb_unsigned(uint64_t bits);
struct pb_value pb_hex(uint64_t bits);
struct pb_value pb_real(double real);
// NULL gives a null value.
struct pb_value pb_text(const char *text);

// The run and the target

// A parameter of recipe.toml, or a null value if it is absent. A duration is in nanoseconds.
struct pb_value pb_parameter(const char *name);
// Every value of a parameter that repeats.
struct pb_values pb_parameters(const char *name);
// Zero turns ticks off.
void pb_tick_every(uint64_t nanoseconds);
// Nanoseconds since recording began. It stands still during a callback.
uint64_t pb_now(void);
// Ends the run normally when the callback returns.
void pb_stop(void);

const char *pb_release(void);
const char *pb_architecture(void);
struct pb_strings pb_modules(void);

// Symbols

// One spot where a probe can go. wit/symbols.wit describes the fields.
struct pb_site {
    uint32_t id;
    const char *function;
    size_t function_length;
    const char *symbol;
    size_t symbol_length;
    uint64_t offset;
    const char *module;
    size_t module_length;
    const char *section;
    size_t section_length;
    const char *kind;
    size_t kind_length;
    bool returns;
    uint8_t padding[3];
    bool skipped;
    // Why the kernel cannot be probed here, or NULL.
    const char *skip;
    size_t skip_length;
};
struct pb_sites PB_ARRAY(struct pb_site);

// A search for sites. Only `place` is needed; `exclude`, `taking` and `or_else` are PB_LISTs.
struct pb_query {
    const char *place;
    bool at_return;
    bool inlines;
    uint32_t callees;
    const char *const *exclude;
    const char *section;
    const char *file;
    const char *regex;
    const char *const *taking;
    // The places to search instead, in order, if `place` has no site that can be probed.
    const char *const *or_else;
};

struct pb_source {
    const char *file;
    size_t file_length;
    uint32_t line;
};
struct pb_sources PB_ARRAY(struct pb_source);

struct pb_variable {
    const char *name;
    size_t name_length;
    const char *type_name;
    size_t type_name_length;
    bool parameter;
    bool available;
};
struct pb_variables PB_ARRAY(struct pb_variable);

struct pb_member {
    const char *name;
    size_t name_length;
    const char *type_name;
    size_t type_name_length;
    // A field's offset in bytes, or a case's value.
    int64_t value;
};
struct pb_members PB_ARRAY(struct pb_member);

// Every site that matches; it is an error if there is none. The array is yours to rearrange.
struct pb_sites pb_find(const struct pb_query *query);
// Where each site is in the source. Without debug info, `file` is NULL.
struct pb_sources pb_sources(struct pb_sites sites);
// The parameters and locals in scope at a site.
struct pb_variables pb_variables(const struct pb_site *site);
// The lines that can be probed in the functions at a place.
struct pb_sources pb_lines(const char *place);
// The fields or cases of a type, such as "struct sk_buff".
struct pb_members pb_members(const char *type_name);

// Probes. wit/probes.wit lists the fields that every event has, such as "$comm".

// What the field "$probe" holds in a probe's events.
typedef uint32_t pb_probe;

// Only `sites` is needed.
struct pb_request {
    struct pb_sites sites;
    // A PB_LIST of [NAME=]EXPR[:TYPE]. With a `?` at its end, the target may lack a value.
    const char *const *read;
    // A condition on fields, such as "count > 512".
    const char *filter;
    // One event for each call, when it returns.
    bool paired;
    // A probe from pb_stand_by. Its first hit during a paired call fills that call's null values.
    const pb_probe *fill_from;
};

struct pb_definition {
    struct pb_string place;
    struct pb_strings values;
};

struct pb_bucket {
    int64_t low;
    uint64_t count;
};
struct pb_buckets PB_ARRAY(struct pb_bucket);

// The events of a tally that have the same key. All but `count` describe the measured field.
struct pb_group {
    struct pb_values key;
    uint64_t count;
    int64_t sum;
    int64_t min;
    int64_t max;
    struct pb_buckets buckets;
};
struct pb_groups PB_ARRAY(struct pb_group);

// Splits what an operator types, PLACE [VALUE]..., into its parts.
struct pb_definition pb_parse(const char *text);
// Hands every event to recipe_events.
pb_probe pb_stream(const struct pb_request *request);
// Keeps the events for `fill_from` alone.
pb_probe pb_stand_by(const struct pb_request *request);
// Counts events by the fields in a PB_LIST, outside the recipe. `measure` is a field or NULL.
pb_probe pb_tally(const struct pb_request *request, const char *const *keys, const char *measure);
// A tally's groups so far, the largest count first.
struct pb_groups pb_groups(pb_probe tally);
// The same, and the tally starts again from nothing.
struct pb_groups pb_take_groups(pb_probe tally);
// The oldest calls of a paired probe that were still running at the end. For recipe_finish only.
const pb_batch *pb_unfinished(pb_probe probe);
void pb_remove(pb_probe probe);

// Events, a column at a time. Each column has pb_size items.

size_t pb_size(const pb_batch *batch);
// Null and strings give 0.
const int64_t *pb_numbers(const pb_batch *batch, const char *field);
// As the operator would see them. Null gives "".
const struct pb_string *pb_texts(const pb_batch *batch, const char *field);
const struct pb_value *pb_values(const pb_batch *batch, const char *field);
// Shows the operator the events at these positions or, with NULL, all of them.
void pb_print_events(const pb_batch *batch, const uint32_t *positions, size_t count);

// Output. Standard output goes to the results too, and standard error to the operator.

typedef struct pb_table pb_table;

// How a column combines when the results of several hosts are merged.
enum pb_role { PB_KEY, PB_SUM, PB_MIN, PB_MAX, PB_DERIVED };

// A table lasts for the whole run.
pb_table *pb_table_new(const char *name);
// The unit is "ns", "bytes", any other word, or "".
void pb_column(pb_table *table, const char *name, const char *unit, enum pb_role role);
// Gathers a copy of a row of values, for the next of the three functions below.
#define PB_ROW(table, ...)                                                                         \
    pb_row(table, (const struct pb_value[]){__VA_ARGS__},                                          \
           sizeof((const struct pb_value[]){__VA_ARGS__}) / sizeof(struct pb_value))
void pb_row(pb_table *table, const struct pb_value *cells, size_t count);
// Writes the gathered rows as a whole table.
void pb_print(pb_table *table);
// Writes them beneath those appended before, as in a log.
void pb_append(pb_table *table);
// Shows them on a terminal, in place of the last preview.
void pb_preview(pb_table *table);

void pb_histogram(const char *name, const char *key, const char *unit, struct pb_buckets buckets);

#endif
