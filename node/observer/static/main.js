import { refreshCharts } from "./charts.js";
import { drawCircuit } from "./circuit.js";
import { $, bar, fillTable, percent, request, tagged } from "./dom.js";
import { refreshBlocks } from "./explorer.js";
import { setUpTrial } from "./trial.js";

function showPause(text) {
  $("pause").textContent = text;
  $("pause").hidden = !text;
}

function getPost(block, name) {
  const posts = [block?.miner === name && "miner", block?.validators.includes(name) && "validator"];
  const line = tagged("", "");
  line.append(...posts.filter(Boolean).map((post) => tagged(post, `${post} `)));
  return line;
}

function show(chain) {
  $("accuracy").textContent = chain.accuracy === null ? "-" : percent(chain.accuracy);
  $("round").textContent = `${chain.round} / ${chain.rounds}`;
  $("height").textContent = chain.height;
  $("model").textContent = chain.model_hash.slice(0, 8);
  $("up").textContent = `${chain.members.filter((m) => m.up).length} of ${chain.members.length} up`;
  showPause(chain.waiting && `Paused, ${chain.waiting}`);
  const richest = Math.max(1, ...chain.members.map((member) => member.stake));
  fillTable(
    $("members"),
    ["", "stake", "reputation", "in this block"],
    chain.members.map(({ name, up, stake, reputation }) => [
      tagged(up ? "up" : "down", name),
      bar(stake / richest, stake),
      reputation === null ? "" : bar(reputation / 1000, reputation),
      up ? getPost(chain.block, name) : tagged("refused", "down"),
    ]),
  );
}

const task = await request("task");
$("task").textContent =
  `${task.strategy} · ${task.parameters.toLocaleString("en")} parameters · ` +
  `${task.classes.length} classes · chain ${task.fingerprint.slice(0, 12)}`;
$("tested-on").textContent = `on the ${task.tested_on}`;
drawCircuit(task.circuit);
const refreshTrial = setUpTrial(task);

let isStale = true;
const events = new EventSource("api/events");
events.onerror = () => showPause("The observer does not answer. Trying again.");
events.onmessage = ({ data }) => {
  show(JSON.parse(data));
  isStale = true;
};
setInterval(() => {
  if (!isStale) return;
  isStale = false;
  for (const refresh of [refreshCharts, refreshBlocks, refreshTrial]) {
    refresh().catch(() => (isStale = true));
  }
}, 700);
