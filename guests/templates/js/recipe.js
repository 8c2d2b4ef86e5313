// Counts the calls of the functions that match a pattern.

import { Table, parameter, sites, tally } from "./probebox-sdk/probebox.js";

/** @returns {import("./probebox-sdk/probebox.js").Recipe} */
export function start() {
  const calls = tally(sites(String(parameter("place"))), { by: "$function" });
  const table = new Table("calls").key("function").sum("count");
  return table.live(() => calls.groups().map((group) => [...group.key, group.count]));
}
