// A worker that runs the model on one backend, and replies with its results and times.

const ARRAYS = { float32: Float32Array, int32: Int32Array, uint8: Uint8Array, bool: Uint8Array };
const TIMING_MS = 500;

class UnavailableError extends Error {}

// Each of these returns a function that runs the model once, and resolves to a Map from output name to {data, shape}.
const RUNTIMES = {
  async "TF.js"(backend, inputs) {
    importScripts("runtime/tf.min.js", "runtime/tf-backend-wasm.min.js", "runtime/tf-backend-webgpu.min.js");
    tf.wasm.setWasmPaths("runtime/");
    const isAvailable = tf.findBackendFactory(backend) && (await tf.setBackend(backend));
    if (!isAvailable) throw new UnavailableError("This browser does not support it.");
    const { load, assemble, leafAt } = await import("./runtime/loader.mjs");
    const model = await load({ url: "model/model.json", backend });
    const feed = assemble(model.spec.inputs, inputs);
    return async () => {
      const results = await model.run(feed);
      return new Map(model.spec.outputs.map((port) => [port.name, leafAt(results, port)]));
    };
  },

  async LiteRT(accelerator, inputs) {
    const { loadLiteRt, loadAndCompile, Tensor } = await import("./runtime/litert.js");
    self.Module = { locateFile: (name) => `runtime/${name}` };
    const runtime = await loadLiteRt("runtime/");
    if (accelerator === "webgpu" && !runtime.getDefaultEnvironment().webGpuDevice) {
      throw new UnavailableError("This browser does not support it.");
    }
    const model = await loadAndCompile("model/model.tflite", { accelerator });
    if (model.options.accelerator !== accelerator) throw new UnavailableError("LiteRT.js has no GPU kernel for some of its ops.");
    const feed = model.getInputDetails().map(({ name }) => inputs.find((input) => input.name === name));
    const names = model.getOutputDetails().map(({ name }) => name);
    return async () => {
      const tensors = feed.map(({ data, shape }) => new Tensor(data, shape));
      const outputs = await model.run(tensors);
      const results = new Map();
      for (const [index, output] of outputs.entries()) {
        results.set(names[index], { data: await output.data(), shape: [...output.type.layout.dimensions] });
      }
      for (const tensor of [...tensors, ...outputs]) tensor.delete();
      return results;
    };
  },
};

async function fetchInput({ name, dtype, shape }, index) {
  return { name, shape, data: new ARRAYS[dtype](await (await fetch(`input/${index}`)).arrayBuffer()) };
}

async function measureLatency({ description, backend }) {
  const run = await RUNTIMES[description.format](backend, await Promise.all(description.inputSpecs.map(fetchInput)));
  const coldStart = performance.now();
  const results = await run();
  const warmStart = performance.now();
  let callCount = 0;
  for (; !callCount || performance.now() - warmStart < TIMING_MS; callCount++) await run();
  return { results, firstCall: warmStart - coldStart, latency: (performance.now() - warmStart) / callCount };
}

onmessage = async ({ data }) => {
  const describeError = (error) => ({
    [error instanceof UnavailableError ? "unavailable" : "error"]: error?.message ?? `${error}`,
  });
  postMessage(await measureLatency(data).catch(describeError));
};
