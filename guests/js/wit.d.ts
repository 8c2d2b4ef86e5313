// The types of wit/, as componentize-qjs presents them. wit/ documents each.

export type ErrorKind = "invalid" | "not-found" | "unavailable" | "other";
export type Role = "key" | "sum" | "min" | "max" | "derived";
export type Error = { kind: ErrorKind; message: string };
export type Value =
  | { tag: "null" }
  | { tag: "boolean"; val: boolean }
  | { tag: "signed" | "unsigned" | "hex"; val: bigint }
  | { tag: "real"; val: number }
  | { tag: "text"; val: string };
export type Bucket = { low: bigint; count: bigint };
export type Group = {
  key: Value[];
  count: bigint;
  sum: bigint;
  min: bigint;
  max: bigint;
  buckets: Bucket[];
};
export type Source = { file: string; line: number };
export type Variable = { name: string; typeName: string; parameter: boolean; available: boolean };
export type Member = { name: string; typeName: string; value: bigint };

export type Site = {
  id: number;
  function: string;
  symbol: string;
  offset: bigint;
  module: string;
  section: string;
  kind: string;
  returns: boolean;
  skip: string | null;
};

export interface Query extends Disposable {
  orElse(place: string): void;
  atReturn(): void;
  withInlines(): void;
  withCallees(depth: number): void;
  exclude(glob: string): void;
  inSection(glob: string): void;
  inFile(glob: string): void;
  matching(regex: string): void;
  taking(typeName: string): void;
  nextPage(): Site[];
}

export interface Request extends Disposable {
  read(value: string): void;
  filter(condition: string): void;
  pair(): void;
  fillFrom(probe: number): void;
  standBy(): number;
  stream(): number;
  tally(keys: string[], measure: string | null): number;
}

export interface Batch extends Disposable {
  size(): number;
  numbers(field: string): bigint[];
  texts(field: string): string[];
  values(field: string): Value[];
  print(positions: number[] | null): void;
}

export interface Table {
  column(name: string, unit: string, role: Role): void;
  print(rows: Value[][]): void;
  append(rows: Value[][]): void;
  preview(rows: Value[][]): void;
}
