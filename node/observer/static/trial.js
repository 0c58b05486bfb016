// A pad to draw on, for a model of images, or a form for a table's row.

import { $, bar, coalesce, element, fillTable, percent, request } from "./dom.js";

const RANKS_SHOWN = 8;
const SENT_SIZE = 56; // twice MNIST's, so that the server can scale and centre it finely

function setUpPad(onChange) {
  const pad = $("pad");
  const pen = pad.getContext("2d");
  Object.assign(pen, { lineWidth: 15, lineCap: "round", lineJoin: "round", strokeStyle: "#fff" });
  let isBlank = true;
  const draw = (event) => {
    if (!pad.hasPointerCapture(event.pointerId)) return;
    pen.lineTo(event.offsetX, event.offsetY);
    pen.stroke();
    isBlank = false;
    onChange();
  };
  pad.onpointerdown = (event) => {
    pad.setPointerCapture(event.pointerId);
    pen.beginPath();
    pen.moveTo(event.offsetX, event.offsetY);
    draw(event);
  };
  pad.onpointermove = draw;
  $("clear").onclick = () => {
    pen.clearRect(0, 0, pad.width, pad.height);
    isBlank = true;
    onChange();
  };
  pad.hidden = $("clear").hidden = false;
  $("try-title").textContent = "Draw, and the latest model guesses";

  return () => {
    if (isBlank) return null;
    const small = new OffscreenCanvas(SENT_SIZE, SENT_SIZE).getContext("2d");
    small.imageSmoothingQuality = "high";
    small.drawImage(pad, 0, 0, SENT_SIZE, SENT_SIZE);
    const ink = small.getImageData(0, 0, SENT_SIZE, SENT_SIZE).data.filter((_, i) => i % 4 === 3);
    const rowOf = (_, row) => [...ink.slice(row * SENT_SIZE, (row + 1) * SENT_SIZE)];
    return { input: Array.from({ length: SENT_SIZE }, rowOf), drawing: true };
  };
}

// Each field is sent as it is typed, for the server to read as it would a file. An empty one is a gap.
function makeField({ kind, levels }, value) {
  const choices = { category: levels, boolean: ["true", "false"] }[kind];
  const options = choices && ["", ...choices].map((choice) => new Option(choice, choice));
  const field = options
    ? element("select", {}, ...options)
    : element("input", { placeholder: kind === "date" ? "YYYY-MM-DD" : "" });
  return Object.assign(field, { value: value ?? "" });
}

function setUpForm({ schema, example }, onChange) {
  const fields = schema.map((column, i) => makeField(column, example[i]));
  const getTitle = ({ name, unit }) => (unit ? `${name} (${unit})` : name);
  $("row").append(...fields.map((field, i) => element("label", {}, getTitle(schema[i]), field)));
  Object.assign($("row"), { hidden: false, oninput: onChange, onsubmit: () => false });
  return () => ({ input: fields.map((field) => field.value || null) });
}

export function setUpTrial(task) {
  const refresh = coalesce(async () => {
    const sample = getSample();
    let [rows, note] = [[], ""];
    try {
      if (sample) {
        const { ranking, height } = await request("predict", sample);
        rows = ranking.map(({ label, probability }) => [label, bar(probability, percent(probability))]);
        note = `from the model in block ${height}`;
      }
    } catch (error) {
      note = error.message;
    }
    fillTable($("ranking"), [], rows.slice(0, RANKS_SHOWN));
    $("answered").textContent = note;
  });
  const getSample = task.input_shape.length > 1 ? setUpPad(refresh) : setUpForm(task, refresh);
  return refresh;
}
