// node runner.cjs NODE_MODULES
// Runs TF.js models on the wasm backend, one request per line: {model, scratch, inputs: [{name, dtype, shape}], runCount}.
// The reply is {outputs, seconds} or {error}. Tensors are passed as the files in0, in1, ..., out0, ... in `scratch`.
// `seconds` has the duration of each of `runCount` further calls.
const fs = require("fs");
const path = require("path");
const readline = require("readline");

const tf = require(path.join(process.argv[2], "@tensorflow/tfjs"));
require(path.join(process.argv[2], "@tensorflow/tfjs-backend-wasm"));

const ARRAYS = { float32: Float32Array, int32: Int32Array, bool: Uint8Array };
const readBuffer = (...parts) => new Uint8Array(fs.readFileSync(path.join(...parts))).buffer;
let loaded = null;

async function loadModel(directory) {
  const text = fs.readFileSync(path.join(directory, "model.json"), "utf8");
  const json = JSON.parse(text);
  const shards = json.weightsManifest.flatMap((group) => group.paths);
  // noxla's shards are content-addressed. Those of other converters are distinguished by their change times.
  const changeTimes = shards.map((file) => fs.statSync(path.join(directory, file), { bigint: true }).ctimeNs);
  const cacheKey = [text, ...changeTimes].join();
  if (loaded?.cacheKey === cacheKey) return loaded;
  loaded?.model.dispose();
  loaded = null;
  const artifacts = await tf.io.getModelArtifactsForJSON(json, async (manifest) => [
    manifest.flatMap((group) => group.weights),
    shards.map((file) => readBuffer(directory, file)),
  ]);
  const model = await tf.loadGraphModel({ load: async () => artifacts });
  const isAsync = json.modelTopology.node.some(({ op }) => /^(Stateless)?(While|If)$/.test(op));
  return (loaded = { cacheKey, model, isAsync, names: Object.keys(json.signature.outputs) });
}

async function handleRequest({ model: directory, scratch, inputs: declared, runCount }) {
  const { model, isAsync, names } = await loadModel(directory);
  const tensors = declared.map(({ dtype, shape }, index) =>
    tf.tensor(new ARRAYS[dtype](readBuffer(scratch, `in${index}`)), shape, dtype),
  );
  const inputs = Object.fromEntries(declared.map(({ name }, index) => [name, tensors[index]]));
  const execute = async () => [await model[isAsync ? "executeAsync" : "execute"](inputs, names)].flat();
  const results = await execute();
  const outputs = results.map((tensor, index) => {
    fs.writeFileSync(path.join(scratch, `out${index}`), tensor.dataSync());
    return { name: names[index], dtype: tensor.dtype, shape: tensor.shape };
  });
  const seconds = [];
  while (seconds.length < runCount) {
    const start = performance.now();
    tf.dispose(await execute());
    seconds.push((performance.now() - start) / 1000);
  }
  tf.dispose([results, tensors]);
  return { outputs, seconds };
}

async function main() {
  console.log = console.error; // stdout is reserved for the replies.
  tf.enableProdMode();
  if (!(await tf.setBackend("wasm"))) throw new Error("The wasm backend did not start.");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const reply = await handleRequest(JSON.parse(line)).catch((error) => ({ error: String(error) }));
    process.stdout.write(`${JSON.stringify(reply)}\n`);
  }
}

main();
