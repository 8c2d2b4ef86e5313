// What QuickJS lacks, or would carry over from the build into every run.

import output from "probebox:tracing/output@0.1.0";

/** What was logged at build time, when there was no host. @type {(() => void)[] | null} */
let early = [];

/** @param {unknown} value @param {unknown[]} around @returns {string} */
function show(value, around = []) {
  if (typeof value === "string" && around.length > 0) return JSON.stringify(value);
  if (typeof value !== "object" || value === null) return String(value);
  if (around.includes(value)) return "[circular]";
  const inner = (/** @type {unknown} */ item) => show(item, [...around, value]);
  if (Symbol.iterator in value)
    return `[${Array.from(/** @type {Iterable<unknown>} */ (value), inner).join(", ")}]`;
  if (value.toString && value.toString !== Object.prototype.toString) return value.toString();
  return `{${Object.entries(value)
    .map(([key, item]) => `${key}: ${inner(item)}`)
    .join(", ")}}`;
}

/** @param {(text: string) => void} write */
function logger(write) {
  return (/** @type {unknown[]} */ ...values) => {
    const line = values.map((value) => show(value)).join(" ");
    if (early) early.push(() => write(line));
    else write(line);
  };
}

const [log, error] = [logger(output.print), logger(output.note)];
globalThis.console = { log, info: log, debug: log, warn: error, error };

export function beginRun() {
  for (const write of early ?? []) write();
  early = null;

  // SplitMix64, from the run's clock, so that a replay draws the same numbers.
  let state = BigInt(Date.now());
  Math.random = () => {
    let bits = (state = BigInt.asUintN(64, state + 0x9e3779b97f4a7c15n));
    bits = BigInt.asUintN(64, (bits ^ (bits >> 30n)) * 0xbf58476d1ce4e5b9n);
    bits = BigInt.asUintN(64, (bits ^ (bits >> 27n)) * 0x94d049bb133111ebn);
    return Number((bits ^ (bits >> 31n)) >> 11n) / 2 ** 53;
  };
}
