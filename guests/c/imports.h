// wit/ as the component model's canonical ABI spells it. The structs in probebox.h have that ABI's
// layout, so what the host writes needs no conversion.
#ifndef PROBEBOX_IMPORTS_H
#define PROBEBOX_IMPORTS_H

#include "probebox.h"

#define IMPORT(interface, name)                                                                    \
    __attribute__((import_module("probebox:tracing/" interface "@0.1.0"), import_name(name)))
#define EXPORT(name) __attribute__((export_name("probebox:tracing/lifecycle@0.1.0#" name)))
#define STRING const char *, size_t
#define LIST const void *, size_t

typedef uint32_t handle;

struct list PB_ARRAY(void);

struct result {
    bool failed;
    union {
        struct list list;
        pb_probe probe;
        handle batch;
        struct pb_definition definition;
        struct pb_error error;
    };
};

struct optional_source {
    bool known;
    struct pb_source source;
};

IMPORT("run", "parameter") void run_parameter(STRING, struct pb_values *);
IMPORT("run", "tick-every") void run_tick_every(uint64_t);
IMPORT("run", "now") uint64_t run_now(void);
IMPORT("run", "stop") void run_stop(void);

IMPORT("target", "release") void target_release(struct pb_string *);
IMPORT("target", "architecture") void target_architecture(struct pb_string *);
IMPORT("target", "modules") void target_modules(struct result *);

IMPORT("symbols", "[constructor]query") handle query_new(STRING);
IMPORT("symbols", "[method]query.or-else") void query_or_else(handle, STRING);
IMPORT("symbols", "[method]query.at-return") void query_at_return(handle);
IMPORT("symbols", "[method]query.with-inlines") void query_with_inlines(handle);
IMPORT("symbols", "[method]query.with-callees") void query_with_callees(handle, uint32_t);
IMPORT("symbols", "[method]query.exclude") void query_exclude(handle, STRING);
IMPORT("symbols", "[method]query.in-section") void query_in_section(handle, STRING);
IMPORT("symbols", "[method]query.in-file") void query_in_file(handle, STRING);
IMPORT("symbols", "[method]query.matching") void query_matching(handle, STRING);
IMPORT("symbols", "[method]query.taking") void query_taking(handle, STRING);
IMPORT("symbols", "[method]query.next-page") void query_next_page(handle, struct result *);
IMPORT("symbols", "[resource-drop]query") void query_drop(handle);
IMPORT("symbols", "sources") void symbols_sources(LIST, struct result *);
IMPORT("symbols", "variables") void symbols_variables(uint32_t, struct result *);
IMPORT("symbols", "lines") void symbols_lines(STRING, struct result *);
IMPORT("symbols", "members") void symbols_members(STRING, struct result *);

IMPORT("probes", "parse") void probes_parse(STRING, struct result *);
IMPORT("probes", "[constructor]request") handle request_new(LIST);
IMPORT("probes", "[method]request.read") void request_read(handle, STRING);
IMPORT("probes", "[method]request.filter") void request_filter(handle, STRING);
IMPORT("probes", "[method]request.pair") void request_pair(handle);
IMPORT("probes", "[method]request.fill-from") void request_fill_from(handle, pb_probe);
IMPORT("probes", "[method]request.stand-by") void request_stand_by(handle, struct result *);
IMPORT("probes", "[method]request.stream") void request_stream(handle, struct result *);
IMPORT("probes", "[method]request.tally")
void request_tally(handle, LIST, bool, STRING, struct result *);
IMPORT("probes", "[resource-drop]request") void request_drop(handle);
IMPORT("probes", "groups") void probes_groups(pb_probe, struct result *);
IMPORT("probes", "take-groups") void probes_take_groups(pb_probe, struct result *);
IMPORT("probes", "unfinished") void probes_unfinished(pb_probe, struct result *);
IMPORT("probes", "remove") void probes_remove(pb_probe, struct result *);
IMPORT("probes", "[method]batch.size") uint32_t batch_size(handle);
IMPORT("probes", "[method]batch.numbers") void batch_numbers(handle, STRING, struct result *);
IMPORT("probes", "[method]batch.texts") void batch_texts(handle, STRING, struct result *);
IMPORT("probes", "[method]batch.values") void batch_values(handle, STRING, struct result *);
IMPORT("probes", "[method]batch.print") void batch_print(handle, bool, LIST);
IMPORT("probes", "[resource-drop]batch") void batch_drop(handle);

IMPORT("output", "[constructor]table") handle table_new(STRING);
IMPORT("output", "[method]table.column") void table_column(handle, STRING, STRING, uint32_t);
IMPORT("output", "[method]table.print") void table_print(handle, LIST);
IMPORT("output", "[method]table.append") void table_append(handle, LIST);
IMPORT("output", "[method]table.preview") void table_preview(handle, LIST);
IMPORT("output", "histogram") void output_histogram(STRING, STRING, STRING, LIST);

#endif
