// Every node is built here. Strings become text nodes, so no title or id is ever parsed as markup.

export const byId = (id) => document.getElementById(id);

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

export const empty = (tag, headline, advice) =>
  html(tag, { class: "empty" }, html("strong", {}, headline), advice);

export function table(columns, rows) {
  const head = html("tr", {}, columns.map((name) => html("th", { scope: "col" }, name)));
  const body = rows.map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell))));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, body));
}

/** Leaves equal content alone, which keeps selections and spares screen readers a repeat. */
export function show(parent, ...nodes) {
  const same = (node, place) => node.isEqualNode(parent.childNodes[place]);
  if (nodes.length !== parent.childNodes.length || !nodes.every(same)) parent.replaceChildren(...nodes);
}

/** A group of buttons of which one is pressed. Returns a function that reads its value. */
export function segments(group, onChange) {
  group.addEventListener("click", ({ target }) => {
    if (target === group) return;
    for (const button of group.children) button.setAttribute("aria-pressed", button === target);
    onChange();
  });
  return () => group.querySelector('[aria-pressed="true"]').value;
}
