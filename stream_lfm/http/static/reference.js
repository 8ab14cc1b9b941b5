// Draws openapi.json as a reference whose operations can be tried.

import { send } from "./api.js";
import { html, table } from "./dom.js";

const TONES = { get: "good", delete: "bad" };
const api = await (await fetch("openapi.json")).json();

/** A schema, written as a type. */
function typeOf(schema, indent = "") {
  if (schema.$ref) return typeOf(api.components.schemas[schema.$ref.split("/").at(-1)], indent);
  if (schema.anyOf) return schema.anyOf.map((one) => typeOf(one, indent)).join(" | ");
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.items) return `[${typeOf(schema.items, indent)}]`;
  if (schema.properties) {
    const inner = `${indent}  `;
    const fields = Object.entries(schema.properties).map(
      ([name, field]) => `${inner}${name}${schema.required.includes(name) ? "" : "?"}: ${typeOf(field, inner)}`,
    );
    return `{\n${fields.join("\n")}\n${indent}}`;
  }
  if (schema.additionalProperties) return `{id: ${typeOf(schema.additionalProperties, indent)}}`;
  return schema.maximum === undefined ? schema.type : `${schema.minimum} to ${schema.maximum}`;
}

async function attempt(method, path, parameters, form) {
  const query = new URLSearchParams();
  for (const { name, in: place, schema } of parameters) {
    const { value } = form.elements.namedItem(name);
    if (place === "path") path = path.replace(`{${name}}`, encodeURIComponent(value));
    else if (value) for (const one of schema.items ? value.split(",") : [value]) query.append(name, one);
  }
  const address = `${path}${query.size ? `?${query}` : ""}`;
  let text = `${method} ${address}\n`;
  try {
    const response = await send(method, `.${address}`, form.querySelector("textarea")?.value);
    const isJson = response.headers.get("Content-Type") === "application/json";
    text += `${response.status}\n${isJson ? JSON.stringify(await response.json(), null, 2) : await response.text()}`;
    if (response.status === 401) text += "\nEnter the key on the dashboard, in this tab.";
  } catch (error) {
    text += error.message;
  }
  form.querySelector("output").replaceChildren(html("pre", { tabindex: 0 }, text));
}

function parameterRow({ name, in: place, required, description, schema }) {
  const placeholder = schema.items ? "a,b" : schema.default;
  const input = place !== "header" && html("input", { name, required, placeholder, "aria-label": name });
  return [html("code", {}, name), html("code", { class: "muted" }, typeOf(schema)), description, input];
}

function operation(method, path, { summary, description, parameters, requestBody, responses }) {
  const shape = (title, { content }) => [html("h4", {}, title), html("pre", { tabindex: 0 }, typeOf(Object.values(content)[0].schema))];
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(method.toUpperCase(), path, parameters.filter((one) => one.in !== "header"), event.target);
  };
  return html(
    "details",
    { class: "card" },
    html(
      "summary",
      {},
      html("span", { class: `pill ${TONES[method] ?? "warn"}` }, method.toUpperCase()),
      html("code", {}, path),
      html("span", { class: "muted" }, summary),
    ),
    html(
      "form",
      { class: "operation", onsubmit },
      html("p", {}, description),
      parameters.length > 0 && html("div", { class: "scroll" }, table(["Parameter", "Type", "Meaning", "Value"], parameters.map(parameterRow))),
      requestBody && shape("Body", requestBody),
      requestBody && html("textarea", { rows: 3, required: true, placeholder: "JSON to send", "aria-label": "Body" }),
      shape("Answer", responses[200]),
      html("button", { class: "primary" }, "Send"),
      html("output", {}),
    ),
  );
}

const operations = Object.entries(api.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, details]) => [method, path, details]),
);
document.querySelector("main").append(
  html("p", { class: "muted" }, api.info.description),
  ...api.tags.flatMap(({ name }) => [
    html("h2", {}, name),
    ...operations.filter(([, , { tags }]) => tags.includes(name)).map((parts) => operation(...parts)),
  ]),
);
