// What the host calls.

import { beginRun } from "./globals.js";
import { Events, Failure } from "./probebox.js";
import { start } from "../recipe.js";

/** @type {import("./probebox.js").Recipe | void} */
let running;

/** @template T @param {() => T} callback @returns {T} */
function call(callback) {
  try {
    const result = callback();
    if (result instanceof Promise) throw new Failure("a recipe's functions cannot be async");
    return result;
  } catch (error) {
    if (error instanceof Failure) throw { kind: error.kind, message: error.message };
    const stack = (error instanceof Error && error.stack) || "";
    const frames = stack
      .split("\n")
      .filter((frame) => frame && !frame.includes("/probebox-sdk/main.js"));
    console.error([String(error), ...frames].join("\n").replaceAll("(/", "("));
    throw { kind: "other", message: String(error) };
  }
}

export const lifecycle = {
  start() {
    beginRun();
    running = call(start);
  },
  /** @param {import("./wit.js").Batch} batch */
  events(batch) {
    try {
      call(() => running?.events?.(new Events(batch)));
    } finally {
      batch[Symbol.dispose]();
    }
  },
  tick() {
    call(() => running?.tick?.());
  },
  finish() {
    call(() => running?.finish?.());
  },
};
