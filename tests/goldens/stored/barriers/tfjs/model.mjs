// Loads a TF.js model that noxla exported.
//
//   const model = await load({ tf });
//   const { data, shape } = await model.run({ x: [[1, 2, 3]] });

const SHARDS = {
  "weights-4d8e6a30c355bcff.bin": new URL("./weights-4d8e6a30c355bcff.bin", import.meta.url),
};

// The highest format version that this loader reads.
const FORMAT_VERSION = 1;
const ARRAYS = { float32: Float32Array, int32: Int32Array, uint32: Uint32Array, bool: Uint8Array };
const GPU_BACKENDS = ["webgpu", "webgl"];
const OPERATORS = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "^": (a, b) => a ** b,
  ">=": (a, b) => a >= b,
  "<=": (a, b) => a <= b,
  "==": (a, b) => a === b,
  floordiv: (a, b) => Math.floor(a / b),
  mod: (a, b) => a - b * Math.floor(a / b),
  max: Math.max,
  min: Math.min,
};
const QUEUE = Symbol.for("noxla.queue");

export async function load({ tf = globalThis.tf, url, backend: requested } = {}) {
  if (!tf?.loadGraphModel) throw new Error("TF.js is missing: call load({ tf }), or add its script tag first.");
  const { json, artifacts } = await downloadModel(tf, url);
  const spec = json.userDefinedMetadata.noxla;
  const [backend, graph] = await enqueueTask(async () => [
    await chooseBackend(tf, spec, requested),
    await tf.loadGraphModel({ load: async () => artifacts }),
  ]);
  const limits = GPU_BACKENDS.includes(backend) ? { backend, ...spec.gpuLimits } : null;
  let isDisposed = false;

  async function executeGraph(arrays) {
    if (tf.getBackend() !== backend) await tf.setBackend(backend);
    const tensors = [];
    try {
      const feed = spec.inputs.map(({ name, carrier: dtype }, index) => {
        const { data, shape } = arrays[index];
        tensors.push(tf.tensor(new ARRAYS[dtype](data.buffer), shape, dtype));
        return [name, tensors[index]];
      });
      const call = [Object.fromEntries(feed), spec.outputs.map(({ name }) => name)];
      const results = [spec.isAsync ? await graph.executeAsync(...call) : graph.execute(...call)].flat();
      tensors.push(...results);
      const contents = await Promise.all(results.map((tensor) => tensor.data()));
      return spec.outputs.map(({ elements }, index) => ({
        data: new ARRAYS[elements](contents[index]),
        shape: [...results[index].shape],
      }));
    } finally {
      tf.dispose(tensors);
    }
  }

  return {
    backend,
    spec,
    async run(inputs) {
      if (isDisposed) throw new Error("The model has been disposed.");
      // Inputs are copied before the first await, so the caller may reuse its buffers at once.
      const pendingInputs = Promise.all(spec.inputs.map((port) => readInput(port, leafAt(inputs, port), limits)));
      pendingInputs.catch(() => {}); // The rejection is reported when the queued task awaits it.
      return enqueueTask(async () => {
        const arrays = await pendingInputs;
        checkShapes(spec, arrays, limits);
        return assemble(spec.outputs, await executeGraph(arrays));
      });
    },
    async dispose() {
      if (isDisposed) return;
      isDisposed = true;
      await enqueueTask(() => graph.dispose());
    },
  };
}

// TF.js has one current backend, so the calls of all the models on a page are serialized.
function enqueueTask(task) {
  const result = Promise.resolve(globalThis[QUEUE]).then(task);
  const ignore = () => {};
  globalThis[QUEUE] = result.then(ignore, ignore);
  return result;
}

async function readBytes(url) {
  if (url.protocol === "file:" && globalThis.process) {
    return new Uint8Array(await globalThis.process.getBuiltinModule("fs/promises").readFile(url)).buffer;
  }
  const response = await fetch(url);
  if (!response.ok) throw new Error(`Cannot load ${url}: status ${response.status}.`);
  return response.arrayBuffer();
}

async function downloadModel(tf, url) {
  const modelUrl = url ? new URL(url, globalThis.location?.href ?? import.meta.url) : new URL("./model.json", import.meta.url);
  const json = JSON.parse(new TextDecoder().decode(await readBytes(modelUrl)));
  const spec = json.userDefinedMetadata?.noxla;
  if (!spec) throw new Error(`${modelUrl} was not exported by noxla.`);
  if (spec.formatVersion > FORMAT_VERSION) {
    throw new Error(
      `${modelUrl} has format version ${spec.formatVersion}, and this loader reads format versions up to ` +
        `${FORMAT_VERSION}. Use the model.mjs that was exported with the model.`,
    );
  }
  const shards = await Promise.all(spec.shards.map((name) => readBytes((!url && SHARDS[name]) || new URL(name, modelUrl))));
  const bytes = shards.reduce((total, shard) => total + shard.byteLength, 0);
  if (bytes !== spec.weightBytes) throw new Error(`The weights are corrupt: ${bytes} bytes, not ${spec.weightBytes}.`);
  const artifacts = await tf.io.getModelArtifactsForJSON(json, async ([group]) => [group.weights, shards]);
  return { json, artifacts };
}

async function chooseBackend(tf, spec, requested) {
  if (requested && !spec.backends.includes(requested)) {
    const reason = spec.excluded[requested] ?? "It is not a backend that noxla knows.";
    throw new Error(`This model is not exact on ${requested}. ${reason} Use ${spec.backends.join(" or ")}.`);
  }
  const candidates = requested ? [requested] : spec.backends;
  for (const name of candidates) {
    if (!tf.findBackendFactory(name)) continue;
    // Some phones' WebGL computes in 16 bits.
    if (name === "webgl" && !(tf.env().getBool("HAS_WEBGL") && tf.env().getBool("WEBGL_RENDER_FLOAT32_ENABLED"))) continue;
    const previous = tf.getBackend();
    if (await tf.setBackend(name)) return name;
    if (previous) await tf.setBackend(previous);
  }
  const packages = candidates.map((name) => `@tensorflow/tfjs-backend-${name}`).join(" or ");
  const reasons = requested ? [] : Object.entries(spec.excluded).map(([name, reason]) => ` Not ${name}: ${reason}`);
  throw new Error(`No backend that suits this model would start. It needs ${packages}.${reasons.join("")}`);
}

// Returns the leaf of a structure of inputs or results at a port's path.
export function leafAt(structure, { path }) {
  return path.reduce((parent, key) => parent?.[key], structure);
}

const formatLabel = ({ path }) => `Input ${JSON.stringify(path.join("."))}`;
const isList = (value) => Array.isArray(value) || ArrayBuffer.isView(value);
const countElements = (shape) => shape.reduce((a, b) => a * b, 1);

async function readInput(port, value, limits) {
  if (value == null) throw new TypeError(`${formatLabel(port)} is missing. It is ${port.dtype}${port.shapeText}.`);
  const isTensor = typeof value.data === "function";
  let { data, shape } = value.shape ? value : flattenInput(port, value);
  if (isTensor) data = await value.data();
  if (!isList(data) || data.length !== countElements(shape)) {
    throw new TypeError(`${formatLabel(port)} has ${data?.length} elements, which do not fill the shape [${shape}].`);
  }
  // A key or a uint32 may come as the int32 with the same bits.
  if (port.elements === "uint32" && data instanceof Int32Array) data = new Uint32Array(data);
  checkElements(port, data, limits);
  return { data: new ARRAYS[port.elements](data), shape: [...shape] };
}

function flattenInput(port, value) {
  if (!isList(value)) return { data: [value], shape: [] };
  if (!isList(value[0])) return { data: value, shape: inferFlatShape(port, value.length) };
  const shape = [];
  for (let level = value; isList(level); level = level[0]) shape.push(level.length);
  const data = [];
  (function visitLevel(level, depth) {
    if (depth === shape.length) return data.push(level);
    if (level?.length !== shape[depth]) throw new TypeError(`${formatLabel(port)} has rows of different lengths.`);
    for (const item of level) visitLevel(item, depth + 1);
  })(value, 0);
  return { data, shape };
}

function inferFlatShape(port, length) {
  const staticDims = port.shape.filter(Number.isInteger);
  if (staticDims.length < port.shape.length - 1) {
    throw new TypeError(`${formatLabel(port)} has the shape ${port.shapeText}: pass it as { data, shape }.`);
  }
  const shape = port.shape.map((size) => (Number.isInteger(size) ? size : length / countElements(staticDims)));
  return shape.every(Number.isInteger) && countElements(shape) === length ? shape : [length];
}

function checkElements(port, data, limits) {
  if (!port.range && ArrayBuffer.isView(data)) return;
  for (const element of data) {
    if (typeof element !== "number" && typeof element !== "boolean") {
      throw new TypeError(`${formatLabel(port)} holds a ${typeof element}, not a number.`);
    }
    if (!port.range) continue;
    if (!Number.isInteger(+element) || element < port.range[0] || element > port.range[1]) {
      throw new RangeError(`${formatLabel(port)} holds ${element}, which is not a value of ${port.dtype}.`);
    }
    if (limits && port.dtype === "int32" && Math.abs(element) > limits.integer) {
      throw createGpuLimitError(`${formatLabel(port)} holds ${element}`, limits.integer, limits.backend);
    }
  }
}

function createGpuLimitError(subject, limit, backend) {
  return new RangeError(`${subject}, and on ${backend} this model is exact only up to ${limit}. Use the wasm backend.`);
}

// Returns NaN if a variable is not in `sizes`.
function evaluateExpression(expression, sizes) {
  if (typeof expression === "number") return expression;
  if (typeof expression === "string") return sizes.get(expression) ?? NaN;
  const [operator, ...operands] = expression;
  return OPERATORS[operator](...operands.map((operand) => evaluateExpression(operand, sizes)));
}

const listVariables = (expression) =>
  Array.isArray(expression) ? expression.slice(1).flatMap(listVariables) : typeof expression === "string" ? [expression] : [];
const isLinearIn = (name, expression) =>
  !Array.isArray(expression) ||
  !listVariables(expression).includes(name) ||
  ("+-*".includes(expression[0]) && expression.slice(1).every((operand) => isLinearIn(name, operand)));

// As in JAX, each variable is solved from a dimension that is linear in it, once its other variables are known.
function solveSizes(equations) {
  const sizes = new Map();
  for (let solved = -1; solved < sizes.size; ) {
    solved = sizes.size;
    for (const [expression, actual] of equations) {
      const [name, ...others] = new Set(listVariables(expression).filter((variable) => !sizes.has(variable)));
      if (name === undefined || others.length || !isLinearIn(name, expression)) continue;
      const [offset, atOne] = [0, 1].map((value) => evaluateExpression(expression, new Map([...sizes, [name, value]])));
      sizes.set(name, (actual - offset) / (atOne - offset));
    }
  }
  return sizes;
}

function checkShapes(spec, arrays, limits) {
  const sizes = solveSizes(spec.inputs.flatMap((port, i) => port.shape.map((size, axis) => [size, arrays[i].shape[axis]])));
  const isValid = (name) => Number.isInteger(sizes.get(name)) && sizes.get(name) >= 1;
  const formatSizes = () => [...sizes].map(([name, value]) => `${name} = ${value}`).join(", ");
  spec.inputs.forEach((port, index) => {
    const { shape } = arrays[index];
    const matchesDim = (size, axis) => listVariables(size).every(isValid) && evaluateExpression(size, sizes) === shape[axis];
    if (shape.length !== port.shape.length || !port.shape.every(matchesDim)) {
      const solution = shape.length === port.shape.length && sizes.size ? `, where ${formatSizes()}` : "";
      throw new RangeError(`${formatLabel(port)} has the shape [${shape.join(", ")}], not ${port.shapeText}${solution}.`);
    }
    const tooLarge = limits && shape.find((size, axis) => !Number.isInteger(port.shape[axis]) && size > limits.size);
    if (tooLarge) throw createGpuLimitError(`${formatLabel(port)} has a size of ${tooLarge}`, limits.size, limits.backend);
  });
  const violated = spec.constraints.find(({ test }) => !evaluateExpression(test, sizes));
  if (violated) throw new RangeError(`The inputs break the constraint ${violated.text}: ${formatSizes()}.`);
}

// Returns the structure that has `leaves` at the paths of `ports`.
export function assemble(ports, leaves) {
  const root = {};
  ports.forEach(({ path }, index) => {
    const keys = ["value", ...path];
    keys.reduce((parent, key, depth) => {
      const child = depth === path.length ? leaves[index] : typeof path[depth] === "number" ? [] : {};
      // Defined, not assigned, so that a result named __proto__ is a property like any other.
      const property = { value: child, enumerable: true, writable: true, configurable: true };
      return (Object.hasOwn(parent, key) ? parent : Object.defineProperty(parent, key, property))[key];
    }, root);
  });
  return root.value ?? {};
}
