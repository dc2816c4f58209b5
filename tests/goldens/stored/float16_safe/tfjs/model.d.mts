export type Inputs = { "in0": Input; "in1": Input };
export type Outputs = { "out0": Result<Float32Array>; "out1": Result<Float32Array>; "out2": Result<Float32Array>; "out3": Result<Int32Array> };

export type Backend = "webgpu" | "webgl" | "wasm" | "cpu";

export type Elements = ArrayLike<number> | ArrayLike<boolean>;
export type Nested = number | boolean | Elements | readonly Nested[];

/**
 * A number, nested arrays, `{data, shape}` or a `tf.Tensor`. A flat or typed array takes the input's declared shape,
 * which may have one symbolic size.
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
  inputs: Port[];
  outputs: Port[];
  /** The backends on which the model is exact, best first. */
  backends: Backend[];
  /** Why each other backend is left out. */
  excluded: Partial<Record<Backend, string>>;
}

export interface Model {
  readonly backend: Backend;
  readonly spec: Spec;
  run(inputs: Inputs): Promise<Outputs>;
  /** Frees the weights, once the calls already made have ended. */
  dispose(): Promise<void>;
}

export interface Options {
  /** The TF.js module. The default is the global `tf` of a script tag. */
  tf?: object;
  /** Where model.json is. The default is beside this module. */
  url?: string | URL;
  /** The default is the first of `spec.backends` that starts. */
  backend?: Backend;
}

export function load(options?: Options): Promise<Model>;
