import { Table, sites, stream } from "./probebox-sdk/probebox.js";

/** @returns {import("./probebox-sdk/probebox.js").Recipe} */
export function start() {
  const chosen = sites("nf_conntrack:*").filter((site) => site.function.startsWith("nf_ct"));
  stream(chosen, { read: "len=skb->len" });
  /** @type {{ name: string, calls: number, bytes: bigint }[]} */
  const bySite = [];
  for (const site of chosen) bySite[site.id] = { name: site.function, calls: 0, bytes: 0n };

  return {
    events(events) {
      const [site, len] = [events.numbers("$site"), events.numbers("len")];
      for (let i = 0; i < events.length; i++) {
        const totals = bySite[Number(site[i])];
        totals.calls += 1;
        totals.bytes += len[i];
      }
    },
    finish() {
      const called = bySite.filter(({ calls }) => calls > 0);
      const table = new Table("calls").key("function").sum("count").sum("packets", "bytes");
      table.print(called.map(({ name, calls, bytes }) => [name, calls, bytes]));
    },
  };
}
