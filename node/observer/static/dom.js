// Small helpers. Text always enters the page as text nodes, never as markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const tagged = (className, text) => element("span", { className }, text);

export function bar(share, text) {
  const filled = tagged("bar", "");
  filled.style.setProperty("--share", `${100 * Math.max(0, share)}%`);
  return element("span", {}, filled, text);
}

export function fillTable(table, titles, rows) {
  const toRow = (cells, tag) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const body = rows.map((cells) => toRow(cells, "td"));
  table.replaceChildren(...(titles.length ? [toRow(titles, "th")] : []), ...body);
  return body;
}

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

export async function request(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" } };
  const response = await fetch(`api/${path}`, body ? { ...post, body: JSON.stringify(body) } : {});
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

// Runs `work` once at a time. Calls that arrive meanwhile become one more run afterwards.
export function coalesce(work) {
  let [isRunning, isDue] = [false, false];
  return async () => {
    isDue = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isDue) {
        isDue = false;
        await work();
      }
    } finally {
      isRunning = false;
    }
  };
}
