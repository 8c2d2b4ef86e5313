/**
 * Write probebox recipes in JavaScript.
 *
 * A recipe is a `recipe.js` that exports a function `start`, which finds `sites`, asks for a
 * `stream` or a `tally` on them, and returns the `Recipe` that the host calls for the rest of the run.
 *
 * The top level of a module runs while the recipe is built, so use this module only from `start`
 * onwards. The kernel's integers have 64 bits, and are bigints.
 * @module
 */

import output from "probebox:tracing/output@0.1.0";
import probes from "probebox:tracing/probes@0.1.0";
import run from "probebox:tracing/run@0.1.0";
import symbols from "probebox:tracing/symbols@0.1.0";
import target from "probebox:tracing/target@0.1.0";

/** @import * as wit from "./wit.js" */
/** @typedef {wit.Site} Site */
/** @typedef {boolean | bigint | number | string | null} Value Null could not be read. */
/** @typedef {Iterable<(Value | Hex)[]>} Rows */
/** @typedef {Omit<wit.Group, "key"> & { key: Value[] }} Group */

/**
 * @typedef {object} Recipe A running recipe.
 * @property {(events: Events) => void} [events] Takes the next events of the probes that stream.
 * @property {() => void} [tick] Called at the interval given to `tickEvery`.
 * @property {() => void} [finish] Reports, once every event has been delivered.
 */

/**
 * @typedef {object} Reading What a probe sees. `wit/probes.wit` lists the fields of every event.
 * @property {string | string[]} [read] More fields, each `[NAME=]EXPR[:TYPE]`. With a `?` at its
 *   end, the target may lack it.
 * @property {string} [where] A condition on fields, such as `count > 512`.
 * @property {boolean} [paired] One event for each call, when it returns.
 * @property {Probe} [fillFrom] From `standBy`. Its first hit during a paired call fills that call's
 *   null values.
 */

export const SECOND = 1_000_000_000n;

/** A failure, with a message for the operator. Uncaught, it ends the run without a stack trace. */
export class Failure extends Error {
  /** @param {string} message @param {wit.ErrorKind} kind */
  constructor(message, kind = "other") {
    super(message);
    this.kind = kind;
  }
}

/** A cell that reads best in hexadecimal: a pointer, its token, or flags. */
export class Hex {
  /** @param {bigint} bits */
  constructor(bits) {
    this.bits = BigInt.asUintN(64, bits);
  }
}

/** @template T @param {() => T} question @returns {T} */
function ask(question) {
  try {
    return question();
  } catch (error) {
    const { payload } = /** @type {{ payload?: wit.Error }} */ (error);
    throw payload ? new Failure(payload.message, payload.kind) : error;
  }
}

/** @param {wit.Value} value @returns {Value} */
const unwrap = (value) => (value.tag === "null" ? null : value.val);

/** @param {Value | Hex} val @returns {wit.Value} */
function wrap(val) {
  if (val === null) return { tag: "null" };
  if (val instanceof Hex) return { tag: "hex", val: val.bits };
  switch (typeof val) {
    case "boolean":
      return { tag: "boolean", val };
    case "string":
      return { tag: "text", val };
    case "number":
      return Number.isSafeInteger(val) ? wrap(BigInt(val)) : { tag: "real", val };
    case "bigint":
      if (val < -(2n ** 63n) || val >= 2n ** 64n)
        throw new RangeError(`${val} does not fit in 64 bits`);
      return { tag: val < 0n ? "signed" : "unsigned", val };
    default:
      throw new TypeError(`a cell cannot hold ${typeof val}`);
  }
}

/** @param {string | string[] | undefined} texts */
const each = (texts) => [texts ?? []].flat();

/** @param {Site[]} sites */
const ids = (sites) => sites.map((site) => site.id);

/** Every value of a parameter of `recipe.toml` that repeats. @param {string} name */
export const parameters = (name) => run.parameter(name).map(unwrap);

/** A parameter of `recipe.toml`, or null. A duration is in nanoseconds. @param {string} name */
export const parameter = (name) => parameters(name)[0] ?? null;

/** Asks for a call of `tick` at this interval. Zero turns ticks off. @param {bigint} nanoseconds */
export const tickEvery = (nanoseconds) => run.tickEvery(BigInt(nanoseconds));

/** Nanoseconds since recording began. It stands still during a call from the host. */
export const now = () => run.now();

/** Ends the run normally, once the current call from the host returns. */
export const stop = () => run.stop();

/** The kernel's release, as `uname -r` prints it. */
export const release = () => target.release();

/** `x86_64`, `arm64`, `arm` or `ppc64le`. */
export const architecture = () => target.architecture();

/** The names of the kernel's modules. */
export const modules = () => ask(() => target.modules());

/**
 * Every site at a place, such as `tcp_*`, narrowed as by `probebox funcs`. None is a failure.
 * The places in `orElse` are searched instead, in order, if it has no site that can be probed.
 * @param {string} place
 * @param {{ atReturn?: boolean, inlines?: boolean, callees?: number, exclude?: string | string[],
 *   section?: string, file?: string, regex?: string, taking?: string | string[],
 *   orElse?: string | string[] }} narrowing
 */
export function sites(place, narrowing = {}) {
  return using(new symbols.Query(place), (query) => {
    for (const other of each(narrowing.orElse)) query.orElse(other);
    if (narrowing.atReturn) query.atReturn();
    if (narrowing.inlines) query.withInlines();
    query.withCallees(narrowing.callees ?? 0);
    for (const glob of each(narrowing.exclude)) query.exclude(glob);
    for (const glob of each(narrowing.section)) query.inSection(glob);
    for (const glob of each(narrowing.file)) query.inFile(glob);
    for (const regex of each(narrowing.regex)) query.matching(regex);
    for (const type of each(narrowing.taking)) query.taking(type);
    const pages = [];
    for (let page; (page = query.nextPage()).length > 0; ) pages.push(page);
    return pages.flat();
  });
}

/** @template {Disposable} R @template T @param {R} resource @param {(resource: R) => T} question */
function using(resource, question) {
  try {
    return ask(() => question(resource));
  } finally {
    resource[Symbol.dispose]();
  }
}

/** Where each site is in the source; null without debug info. @param {Site[]} sites */
export const sources = (sites) => ask(() => symbols.sources(ids(sites)));

/** The parameters and locals in scope at a site. @param {Site} site */
export const variables = (site) => ask(() => symbols.variables(site.id));

/** The lines that can be probed in the functions at a place. @param {string} place */
export const lines = (place) => ask(() => symbols.lines(place));

/** The fields or cases of a type, such as `struct sk_buff`. @param {string} typeName */
export const members = (typeName) => ask(() => symbols.members(typeName));

/** Splits what an operator types, `PLACE [VALUE]...`, into its parts. @param {string} text */
export const parse = (text) => ask(() => probes.parse(text));

/** An armed probe. */
export class Probe {
  /** @param {number} id */
  constructor(id) {
    /** What the field `$probe` holds in its events. */
    this.id = BigInt(id);
  }

  /** The oldest paired calls that were still running at the end. For `finish` only. */
  unfinished() {
    return new Events(ask(() => probes.unfinished(Number(this.id))));
  }

  /** Disarms the probe, and returns its sites to the budget. */
  remove() {
    ask(() => probes.remove(Number(this.id)));
  }
}

/** A probe whose events the host counts. */
export class Tally extends Probe {
  /** The groups so far, the largest count first. With `take`, it starts again. @returns {Group[]} */
  groups({ take = false } = {}) {
    const groups = ask(() => (take ? probes.takeGroups : probes.groups)(Number(this.id)));
    return groups.map((group) => ({ ...group, key: group.key.map(unwrap) }));
  }
}

/** @param {Site[]} sites @param {Reading} reading */
function request(sites, { read, where, paired, fillFrom }) {
  const described = new probes.Request(ids(sites));
  for (const value of each(read)) described.read(value);
  for (const condition of each(where)) described.filter(condition);
  if (paired) described.pair();
  if (fillFrom) described.fillFrom(Number(fillFrom.id));
  return described;
}

/** Hands every event at these sites to `events`. @param {Site[]} sites @param {Reading} reading */
export function stream(sites, reading = {}) {
  return new Probe(using(request(sites, reading), (described) => described.stream()));
}

/**
 * Keeps the events at these sites for another probe's `fillFrom` alone.
 * @param {Site[]} sites
 * @param {Pick<Reading, "read">} reading
 */
export function standBy(sites, reading) {
  return new Probe(using(request(sites, reading), (described) => described.standBy()));
}

/**
 * Counts events by some fields, and may measure one. It is much cheaper than a `stream`.
 * @param {Site[]} sites
 * @param {Reading & { by?: string | string[], measure?: string }} options
 */
export function tally(sites, { by, measure, ...reading } = {}) {
  return new Tally(
    using(request(sites, reading), (described) => described.tally(each(by), measure ?? null)),
  );
}

/** Events in time order, read a field at a time. They last until the host's call returns. */
export class Events {
  #batch;

  /** @param {wit.Batch} batch */
  constructor(batch) {
    this.#batch = batch;
    this.length = batch.size();
  }

  /** A field as signed 64-bit integers. Null and strings give 0. @param {string} field */
  numbers(field) {
    return ask(() => this.#batch.numbers(field));
  }

  /** A field as the operator would see it. Null gives the empty string. @param {string} field */
  texts(field) {
    return ask(() => this.#batch.texts(field));
  }

  /** A field with its type, and null where it could not be read. @param {string} field */
  values(field) {
    return ask(() => this.#batch.values(field)).map(unwrap);
  }

  /** Shows the operator the events at these positions, or else all. @param {number[]} [positions] */
  print(positions) {
    this.#batch.print(positions ?? null);
  }
}

/** @param {Rows} rows */
const cells = (rows) => Array.from(rows, (row) => row.map(wrap));

/**
 * Rows with named columns, which the host aligns, or writes as JSON.
 *
 * The method that adds a column says how it combines when several hosts' results are merged.
 * The host scales the units `ns` and `bytes` for reading, and shows any other as it is.
 */
export class Table {
  #table;

  /** @param {string} name */
  constructor(name) {
    this.#table = new output.Table(name);
  }

  /** Adds a column that tells rows apart. */
  key = this.#adding("key");
  /** Adds a column whose cells add up. */
  sum = this.#adding("sum");
  /** Adds a column of least values. */
  min = this.#adding("min");
  /** Adds a column of greatest values. */
  max = this.#adding("max");
  /** Adds a column that follows from other data, like a mean, and is left out of a merge. */
  derived = this.#adding("derived");

  /** @param {wit.Role} role @returns {(name: string, unit?: string) => Table} */
  #adding(role) {
    return (name, unit = "") => {
      this.#table.column(name, unit, role);
      return this;
    };
  }

  /** Writes these rows as a whole table. @param {Rows} rows */
  print(rows) {
    this.#table.print(cells(rows));
  }

  /** Writes these rows beneath those appended before, as in a log. @param {Rows} rows */
  append(rows) {
    this.#table.append(cells(rows));
  }

  /** Shows these rows on a terminal, in place of the last preview. @param {Rows} rows */
  preview(rows) {
    this.#table.preview(cells(rows));
  }

  /**
   * A whole recipe: previews these rows every second, and prints them at the end.
   * @param {() => Rows} rows
   * @returns {Recipe}
   */
  live(rows) {
    tickEvery(SECOND);
    return { tick: () => this.preview(rows()), finish: () => this.print(rows()) };
  }
}

/** Writes a distribution, with its percentiles. @param {string} name @param {wit.Bucket[]} buckets */
export function histogram(name, buckets, { key = "", unit = "" } = {}) {
  output.histogram(name, key, unit, buckets);
}
