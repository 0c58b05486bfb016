import { coalesce, request } from "./dom.js";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const axis = (more) => ({ gridcolor: colour("line"), zeroline: false, fixedrange: true, ...more });
let points = [];

function trace(field, scale, name, tint, more = {}) {
  const known = points.filter((point) => point[field] !== null);
  return {
    name,
    x: known.map((point) => point.round),
    y: known.map((point) => scale * point[field]),
    mode: known.length < 15 ? "lines+markers" : "lines",
    line: { color: colour(tint), width: 1.8 },
    ...more,
  };
}

function plot(id, traces, axes) {
  const layout = {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: colour("dim"), size: 11 },
    margin: { l: 50, r: 34, t: 6, b: 34 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    xaxis: axis({ title: { text: "round", standoff: 4 }, showgrid: false }),
    ...axes,
  };
  Plotly.react(id, traces, layout, { displayModeBar: false, responsive: true });
}

export const refreshCharts = coalesce(async () => {
  points = await request("history");
  const right = axis({ overlaying: "y", side: "right", showgrid: false, rangemode: "tozero", tickmode: "auto" });
  plot(
    "learning",
    [
      trace("accuracy", 100, "accuracy", "good"),
      trace("balanced_accuracy", 100, "balanced", "cool"),
      trace("loss", 1, "loss", "warm", { yaxis: "y2" }),
    ],
    { yaxis: axis({ ticksuffix: "%", range: [0, 102] }), yaxis2: right },
  );
  plot("times", [trace("block_seconds", 1000, "block time", "cool")], {
    yaxis: axis({ ticksuffix: " ms", rangemode: "tozero", automargin: true }),
  });
});
