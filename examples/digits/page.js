const [canvas, prediction, status, button] = ["canvas", "output", "#status", "button"].map((x) => document.querySelector(x));
const context = canvas.getContext("2d", { willReadFrequently: true });
Object.assign(context, { strokeStyle: "white", lineWidth: 10, lineCap: "round", lineJoin: "round" });

const bars = Array.from({ length: 10 }, (_, digit) => {
  const bar = Object.assign(document.createElement("progress"), { value: 0 });
  document.querySelector("#probabilities").appendChild(document.createElement("li")).append(`${digit}`, bar);
  return bar;
});

const model = await import("./model/model.mjs")
  .then(({ load }) => load())
  .catch((error) => {
    status.textContent = `Run npm install and train.py in this directory first. ${error.message}`;
    throw error;
  });
status.textContent = `A Flax model classifies it in this page, on ${model.backend}.`;

async function classifyDrawing() {
  const { data } = context.getImageData(0, 0, canvas.width, canvas.height);
  const ink = Float32Array.from({ length: data.length / 4 }, (_, pixel) => data[pixel * 4 + 3] / 255);
  const { digit, probabilities } = await model.run({ ink });
  prediction.value = digit.data[0];
  bars.forEach((bar, index) => (bar.value = probabilities.data[index]));
}

function drawSegment(event) {
  const scale = canvas.width / canvas.clientWidth;
  context.lineTo(event.offsetX * scale, event.offsetY * scale);
  context.stroke();
}

canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  context.beginPath();
  drawSegment(event);
};
canvas.onpointermove = (event) => {
  if (!canvas.hasPointerCapture(event.pointerId)) return;
  drawSegment(event);
  classifyDrawing();
};
button.onclick = () => {
  context.clearRect(0, 0, canvas.width, canvas.height);
  prediction.value = "";
  for (const bar of bars) bar.value = 0;
};
document.body.dataset.state = "ready";
