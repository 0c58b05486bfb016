import { $, coalesce, fillTable, request, tagged } from "./dom.js";

function listBlocks(blocks) {
  const rows = fillTable(
    $("blocks"),
    ["height", "task", "hash", "miner", "accepted", "refused"],
    blocks.map((block) => [
      block.height,
      block.task,
      tagged("hash", block.hash.slice(0, 10)),
      block.miner,
      block.accepted.length,
      tagged("refused", block.refused.join(" ")),
    ]),
  );
  rows.forEach((row, index) => {
    row.onpointerdown = () => {
      $("chosen").value = blocks[index].height;
      refreshBlocks();
    };
  });
}

function showBlock({ height, miner, validators, updates, transactions }) {
  $("block-note").textContent = `${height}, by ${miner}: each validator's scores`;
  fillTable(
    $("verdicts"),
    ["", "", ...validators],
    updates.map(({ worker, standing, marks }) => [
      worker,
      tagged(standing, standing),
      ...validators.map((validator) => marks[validator] ?? "-"),
    ]),
  );
  const refusals = updates.filter((u) => u.reason).map((u) => `${u.worker}: ${u.reason}`);
  $("remarks").textContent = [...refusals, ...transactions].join("\n");
}

export const refreshBlocks = coalesce(async () => {
  const blocks = await request("blocks?limit=8");
  listBlocks(blocks);
  try {
    if (blocks.length) showBlock(await request(`blocks/${$("chosen").value || blocks[0].height}`));
  } catch (error) {
    $("verdicts").replaceChildren();
    $("remarks").textContent = error.message;
  }
});

export const refreshChanges = coalesce(async () => {
  const changes = await request("changes");
  const rows = changes.map(({ height, change, approved_by }) => [height, change, approved_by.join(", ")]);
  fillTable($("changes"), ["block", "change", "approved by"], rows);
  $("changes-section").hidden = !rows.length;
});

$("chosen").oninput = refreshBlocks;
