// Text from the model enters the page through textContent only.

const TIMEOUT_SECONDS = 60;
// Relative to the magnitude of each value plus the median magnitude of its array.
const TOLERANCES = { float32: 1e-3, float16: 2e-2, bfloat16: 5e-2 };
const getElement = (id) => document.getElementById(id);

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function formatBytes(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${+(bytes / 1000 ** power).toPrecision(3)} ${["bytes", "kB", "MB", "GB"][power]}`;
}

const formatDuration = (ms) => (ms >= 1000 ? `${(ms / 1000).toFixed(1)} s` : `${+ms.toPrecision(ms < 100 ? 2 : 3)} ms`);

function computeMaxError(expected, actual) {
  const magnitudes = expected.map(Math.abs).filter((magnitude) => magnitude > 0 && magnitude < Infinity);
  const median = magnitudes.sort((a, b) => a - b)[magnitudes.length >> 1] ?? 1e-2;
  const errors = expected.map((value, i) => {
    if (value === actual[i] || Object.is(value, actual[i])) return 0;
    const error = Math.abs(actual[i] - value) / (Math.abs(value) + median);
    return Number.isNaN(error) ? Infinity : error;
  });
  return Math.max(0, ...errors);
}

function describeAgreement({ expected: samples, outputs, quantize }, results) {
  if (!samples) return ["note", "No stored result"];
  let maxError = 0;
  for (const { name, dtype, shape, step, values } of samples) {
    const { data, shape: actualShape } = results.get(name);
    if (`${actualShape}` !== `${shape}`) return ["bad", `✗ ${name} has the shape [${actualShape}], not [${shape}]`];
    const expected = values.map(Number);
    const actual = expected.map((_, i) => data[i * step]);
    const tolerance = TOLERANCES[outputs.find((port) => port.name === name).dtype] ?? TOLERANCES.float32;
    const mismatchCount = dtype === "float32" ? 0 : expected.filter((value, i) => (value | 0) !== (actual[i] | 0)).length;
    const error = dtype === "float32" ? computeMaxError(expected, actual) : 0;
    if (!quantize && mismatchCount) return ["bad", `✗ ${name}: ${mismatchCount} of ${expected.length} integers differ`];
    if (!quantize && error > tolerance) return ["bad", `✗ ${name} is off by ${error.toExponential(1)}`];
    maxError = Math.max(maxError, error, mismatchCount / Math.max(1, expected.length));
  }
  if (!maxError) return ["good", "✓ Exact"];
  const within = `Within ${maxError.toExponential(1)}`;
  return quantize ? ["warn", `≈ ${within}, with ${quantize} weights`] : ["good", `✓ ${within}`];
}

// Each backend runs in its own worker, so the page stays responsive and a crash does not affect the next backend.
function runInWorker(description, backend) {
  const worker = new Worker("worker.js");
  return new Promise((resolve) => {
    worker.onmessage = ({ data }) => resolve(data);
    worker.onerror = ({ message }) => resolve({ error: message });
    setTimeout(resolve, TIMEOUT_SECONDS * 1000, { error: `Stopped after ${TIMEOUT_SECONDS} seconds.` });
    worker.postMessage({ description, backend });
  }).finally(() => worker.terminate());
}

function showMessage(row, className, text) {
  row.replaceChildren(row.firstChild, Object.assign(createElement("td", className, text), { colSpan: 4 }));
}

async function runBackends(description) {
  const rows = description.backends.map(({ name, excluded }) => {
    const row = createElement("tr", "", createElement("td", "backend", name));
    showMessage(row, "note", excluded ?? "Waiting…");
    return row;
  });
  getElement("backends").append(...rows);
  const bars = new Map();
  for (const [index, { name, excluded }] of description.backends.entries()) {
    if (excluded) continue;
    const row = rows[index];
    showMessage(row, "note", "Running…");
    const { error, unavailable, latency, firstCall, results } = await runInWorker(description, name);
    if (!results) {
      showMessage(row, unavailable ? "note" : "note bad", unavailable ?? error);
      continue;
    }
    const bar = createElement("div", "");
    row.replaceChildren(
      row.firstChild,
      createElement("td", "time", formatDuration(latency)),
      createElement("td", "bar", bar),
      createElement("td", "time", formatDuration(firstCall)),
      createElement("td", ...describeAgreement(description, results)),
    );
    bars.set(bar, latency);
    for (const [other, ms] of bars) other.style.width = `${(100 * ms) / Math.max(...bars.values())}%`;
  }
}

function showModel(description) {
  const { name, format, bytes, quantize, expected } = description;
  document.title = `${name} · noxla serve`;
  getElement("name").textContent = name;
  const facts = [format, formatBytes(bytes), ...(quantize ? [`${quantize} weights`] : [])];
  getElement("facts").append(...facts.map((fact) => createElement("li", "", fact)));
  for (const side of ["inputs", "outputs"]) {
    for (const port of description[side]) {
      const cells = [createElement("td", "name", port.name), createElement("td", "type", port.dtype + port.shape)];
      getElement(side).append(createElement("tr", "", ...cells));
    }
  }
  getElement("method").textContent =
    "Latency is the mean of warm calls on random inputs, with the copies in and out. " +
    (expected
      ? "Agreement is the largest relative error in a sample of the results that JAX gave at export."
      : "JAX's results are stored by an export with verify=True, unless the model has a while loop.");
}

const description = await (await fetch("description.json")).json();
if (description.error) {
  getElement("name").textContent = description.error;
} else {
  showModel(description);
  await runBackends(description);
}
document.body.dataset.state = "done";
