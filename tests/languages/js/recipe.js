import * as pb from "./probebox-sdk/probebox.js";

function misbehave(fault) {
  if (fault === "crash") throw new RangeError("as asked"); // the crash
  if (fault === "place") pb.sites("no_such_function");
  throw new pb.Failure("no tour today", "invalid");
}

function lookAround() {
  console.log(pb.release(), pb.architecture(), "größe", Number(pb.modules().length > 0));
  try {
    pb.sites("no_such_function");
  } catch (error) {
    console.log("not found", Number(error.kind === "not-found"));
  }
  const { place, values } = pb.parse("vfs_read count pos");
  console.log(place, values[1]);
  const member = pb.members("struct list_head")[1];
  console.log(member.name, member.typeName, member.value);
  const line = pb.lines("vfs_read")[1];
  console.log(line.file, line.line);
  const callees = pb.sites("ksys_read", { atReturn: true, callees: 1 });
  console.log(callees.length, Number(callees[0].returns));
  console.log(pb.sites("notify_die")[0].skip);

  const sites = pb.sites("vfs_re*", {
    inlines: true,
    exclude: ["*v", "*link"],
    section: ".text",
    file: "fs/*",
    regex: "read",
    taking: "struct file *",
  });
  for (const [i, site] of sites.entries()) {
    console.log(
      site.function,
      `${site.symbol}+${site.offset}`,
      site.module,
      site.section,
      site.kind,
    );
    const source = pb.sources(sites)[i];
    const { name, typeName, parameter, available } = pb.variables(site)[2];
    console.log(source.file, source.line, typeName, name, Number(parameter), Number(available));
  }
  return sites;
}

export function start() {
  if (pb.parameter("fault") !== null) misbehave(pb.parameter("fault"));
  console.error(
    "time",
    Math.floor(Date.now() / 1000),
    "chance",
    Math.floor(Math.random() * 2 ** 32),
  );
  console.warn({ map: new Map([["a", 1n]]), error: new Error("e"), none: null });
  const sites = lookAround();
  const where = `count == ${pb.parameters("size").at(-1)}`;
  const reads = pb.stream(sites, { read: ["count", "bits=count:x64"], where });
  const returns = pb.tally(sites, {
    read: "got=$retval",
    where,
    paired: true,
    by: ["$comm", "count"],
    measure: "got",
  });
  const log = new pb.Table("log").key("command").sum("count", "bytes").derived("bits");
  pb.tickEvery(pb.SECOND / 10n);

  return {
    events(events) {
      const [count, bits] = [events.numbers("count"), events.values("bits")];
      log.append(events.texts("$comm").map((comm, i) => [comm, count[i], new pb.Hex(bits[i])]));
      events.print([0]);
    },
    tick() {
      log.preview([]);
      if (returns.groups().some((group) => group.count >= 3)) {
        reads.remove();
        pb.stop();
      }
    },
    finish() {
      const [group] = returns.groups({ take: true });
      new pb.Table("kinds")
        .key("name")
        .min("least")
        .max("most")
        .print([
          [group.key[0], group.min, group.max],
          [group.key[1], group.count, group.sum],
          [null, -(2n ** 63n), 2n ** 64n - 1n],
          [true, 0.5, new pb.Hex(-1n)],
        ]);
      pb.histogram("got", group.buckets, { key: "all", unit: "bytes" });
      console.log(returns.groups().length, "left at", pb.now());
    },
  };
}
