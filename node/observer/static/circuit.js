import { $ } from "./dom.js";

const [COLUMN, ROW] = [26, 20];

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function* drawGate({ name, qubits }, x) {
  const ys = qubits.map((qubit) => (qubit + 0.5) * ROW);
  const isControlledNot = ["cnot", "cx", "toffoli"].includes(name);
  const [top, bottom] = [Math.min(...ys), Math.max(...ys)];
  yield shape("line", { class: "joint", x1: x, x2: x, y1: top - 5, y2: bottom + 5 });
  for (const [place, y] of ys.entries()) {
    if (!isControlledNot) {
      yield shape("rect", { x: x - 11, y: y - 8, width: 22, height: 16, rx: 3 });
      yield shape("text", { x, y }, name.toUpperCase());
    } else if (place < ys.length - 1) {
      yield shape("circle", { cx: x, cy: y, r: 3 });
    } else {
      yield shape("circle", { class: "target", cx: x, cy: y, r: 5 });
    }
  }
}

export function drawCircuit(circuit) {
  if (!circuit?.gates.length) return;
  const depths = Array(circuit.qubits).fill(1);
  const gates = circuit.gates.flatMap((gate) => {
    const [first, last] = [Math.min(...gate.qubits), Math.max(...gate.qubits)];
    const column = Math.max(...depths.slice(first, last + 1));
    depths.fill(column + 1, first, last + 1);
    return [...drawGate(gate, (column + 0.5) * COLUMN)];
  });
  const width = (Math.max(...depths) + 1) * COLUMN;
  const wires = depths.flatMap((_, qubit) => {
    const y = (qubit + 0.5) * ROW;
    return [shape("text", { x: 8, y }, `q${qubit}`), shape("line", { x1: 20, x2: width, y1: y, y2: y })];
  });
  const picture = shape("svg", { width, height: circuit.qubits * ROW, role: "img", "aria-label": "Circuit" });
  picture.append(...wires, ...gates);
  $("circuit").replaceChildren(picture);
  const part = circuit.gates.length < circuit.gate_count ? `the first ${circuit.gates.length} of ` : "";
  $("circuit-note").textContent = `${part}${circuit.gate_count} gates, with ${circuit.angles} trained angles`;
  $("circuit-section").hidden = false;
}
