// What a recipe's surroundings provide.

declare var console: Record<
  "log" | "info" | "debug" | "warn" | "error",
  (...values: unknown[]) => void
>;

declare module "probebox:tracing/run@0.1.0" {
  const run: {
    parameter(name: string): import("./wit.js").Value[];
    tickEvery(nanoseconds: bigint): void;
    now(): bigint;
    stop(): void;
  };
  export default run;
}

declare module "probebox:tracing/target@0.1.0" {
  const target: { release(): string; architecture(): string; modules(): string[] };
  export default target;
}

declare module "probebox:tracing/symbols@0.1.0" {
  const symbols: {
    Query: new (place: string) => import("./wit.js").Query;
    sources(sites: number[]): (import("./wit.js").Source | null)[];
    variables(site: number): import("./wit.js").Variable[];
    lines(place: string): import("./wit.js").Source[];
    members(typeName: string): import("./wit.js").Member[];
  };
  export default symbols;
}

declare module "probebox:tracing/probes@0.1.0" {
  const probes: {
    Request: new (sites: number[]) => import("./wit.js").Request;
    parse(text: string): { place: string; values: string[] };
    groups(probe: number): import("./wit.js").Group[];
    takeGroups(probe: number): import("./wit.js").Group[];
    unfinished(probe: number): import("./wit.js").Batch;
    remove(probe: number): void;
  };
  export default probes;
}

declare module "probebox:tracing/output@0.1.0" {
  const output: {
    Table: new (name: string) => import("./wit.js").Table;
    print(text: string): void;
    note(text: string): void;
    histogram(name: string, key: string, unit: string, buckets: import("./wit.js").Bucket[]): void;
  };
  export default output;
}
