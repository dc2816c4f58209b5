export type Inputs = { "in0": Input };
export type Outputs = { "out0": Result<Float32Array>; "out1": Result<Float32Array>; "out2": Result<Float32Array> };

export type Backend = "webgpu" | "webgl" | "wasm" | "cpu";

export type Elements = ArrayLike<number> | ArrayLike<boolean>;
export type Nested = number | boolean | Elements | readonly Nested[];

/**
 * A number, nested arrays, `{data, shape}` or a `tf.Tensor`. A flat or typed array takes the input's declared shape,
 * which may have one symbolic dimension.
 */
export type Input =
  | Nested
  | { data: Elements; shape: readonly number[] }
  | { data(): Promise<unknown>; shape: readonly number[]; dtype: string };

/** A result, in row-major order. It is plain memory: there is nothing to dispose. */
export interface Result<Data> {
  data: Data;
  shape: number[];
}

export interface Port {
  name: string;
  path: (string | number)[];
  dtype: string;
  shapeText: string;
}

export interface Spec {
  /** A model that records no format version is version 1. */
  formatVersion?: number;
  /** The version of noxla that exported the model. */
  exporterVersion?: string;
  inputs: Port[];
  outputs: Port[];
  /** The backends on which the model is exact, best first. */
  backends: Backend[];
  /** The reason that each other backend is excluded. */
  excluded: Partial<Record<Backend, string>>;
}

export interface Model {
  readonly backend: Backend;
  readonly spec: Spec;
  run(inputs: Inputs): Promise<Outputs>;
  /** Frees the weights, after the pending calls have finished. */
  dispose(): Promise<void>;
}

export interface Options {
  /** The TF.js module. The default is the global `tf` of a script tag. */
  tf?: object;
  /** The URL of model.json. The default is in this module's directory. */
  url?: string | URL;
  /** The default is the first of `spec.backends` that starts. */
  backend?: Backend;
}

export function load(options?: Options): Promise<Model>;
