import { refreshCharts } from "./charts.js";
import { drawCircuit } from "./circuit.js";
import { $, bar, fillTable, percent, request, tagged } from "./dom.js";
import { refreshBlocks, refreshChanges } from "./explorer.js";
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

function showScore(id, score, guessed) {
  $(id).textContent = percent(score);
  $(id).className = score > guessed ? "accepted" : "late";
  $(`${id}-guessed`).textContent = `guessing ${percent(guessed)}`;
}

function showScores({ accuracy, balanced_accuracy, recall, guessing }) {
  showScore("accuracy", accuracy, guessing.accuracy);
  showScore("balanced", balanced_accuracy, guessing.balanced_accuracy);
  const lowestFirst = Object.entries(recall).sort(([, one], [, other]) => one - other);
  fillTable($("recall"), [], lowestFirst.map(([name, share]) => [name, bar(share, percent(share))]));
}

function show(chain) {
  if (chain.guessing) showScores(chain);
  $("round").textContent = `${chain.round} / ${chain.rounds}`;
  $("height").textContent = chain.height;
  $("model").textContent = chain.model_hash.slice(0, 8);
  $("up").textContent = `${chain.members.filter((m) => m.up).length} of ${chain.members.length} up`;
  showPause(chain.waiting && `Paused, ${chain.waiting}`);
  const lacking = [{ name: "The observer", lacks: chain.lacks }, ...chain.members].filter((m) => m.lacks);
  $("lacks").textContent = lacking.map(({ name, lacks }) => `${name} lacks ${lacks}.`).join(" ");
  $("kept").textContent = chain.first_height > 1 ? `kept from ${chain.first_height}` : "";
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
  `task ${task.task} · ${task.strategy} · ${task.parameters.toLocaleString("en")} parameters · ` +
  `${task.classes.length} classes · chain ${task.fingerprint.slice(0, 12)}`;
$("tested-on").textContent = task.lacks ? "" : `on the ${task.tested_on}`;
drawCircuit(task.circuit);
const refreshTrial = task.lacks ? async () => {} : setUpTrial(task);

let isStale = true;
const events = new EventSource("api/events");
events.onerror = () => showPause("The observer does not answer. Trying again.");
events.onmessage = ({ data }) => {
  const chain = JSON.parse(data);
  // Another task has its own circuit, inputs and charts.
  if (chain.task !== task.task || chain.lacks !== task.lacks) {
    events.close();
    location.reload();
  }
  show(chain);
  isStale = true;
};
setInterval(() => {
  if (!isStale) return;
  isStale = false;
  for (const refresh of [refreshCharts, refreshBlocks, refreshChanges, refreshTrial]) {
    refresh().catch(() => (isStale = true));
  }
}, 700);
