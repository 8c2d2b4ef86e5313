const std = @import("std");
const pb = @import("probebox-sdk/probebox.zig");

const Totals = struct { function: [*c]const u8 = null, calls: u64 = 0, bytes: i64 = 0 };

var by_site: []Totals = &.{};

export fn recipe_start() void {
    var sites = pb.pb_find(&std.mem.zeroInit(pb.struct_pb_query, .{ .place = "nf_conntrack:*" }));
    if (sites.count == 0) return;
    const all = sites.items[0..sites.count];
    var last_id: usize = 0;
    for (all) |site| last_id = @max(last_id, site.id);
    by_site = std.heap.c_allocator.alloc(Totals, last_id + 1) catch @panic("out of memory");
    @memset(by_site, .{});

    sites.count = 0;
    for (all) |site| {
        if (!std.mem.startsWith(u8, std.mem.span(site.function), "nf_ct")) continue;
        by_site[site.id].function = site.function;
        all[sites.count] = site;
        sites.count += 1;
    }
    const read = [_][*c]const u8{ "len=skb->len", null };
    _ = pb.pb_stream(&.{ .sites = sites, .read = &read, .filter = null, .paired = false });
}

export fn recipe_events(batch: *const pb.pb_batch) void {
    const size = pb.pb_size(batch);
    for (pb.pb_numbers(batch, "$site")[0..size], pb.pb_numbers(batch, "len")[0..size]) |site, len| {
        const totals = &by_site[@intCast(site)];
        totals.calls += 1;
        totals.bytes += len;
    }
}

export fn recipe_finish() void {
    const table = pb.pb_table_new("calls");
    pb.pb_column(table, "function", "", pb.PB_KEY);
    pb.pb_column(table, "count", "", pb.PB_SUM);
    pb.pb_column(table, "packets", "bytes", pb.PB_SUM);
    for (by_site) |totals| {
        if (totals.calls == 0) continue;
        const row = [_]pb.struct_pb_value{
            pb.pb_text(totals.function),
            pb.pb_unsigned(totals.calls),
            pb.pb_signed(totals.bytes),
        };
        pb.pb_row(table, &row, row.len);
    }
    pb.pb_print(table);
}
