// Draws openapi.json as a reference whose operations can be tried.

import { randomId, send } from "./api.js";
import { html } from "./dom.js";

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
  if (schema.additionalProperties) return `{name: ${typeOf(schema.additionalProperties, indent)}}`;
  return schema.maximum === undefined ? schema.type : `${schema.minimum} to ${schema.maximum}`;
}

async function attempt(method, path, parameters, form) {
  const [query, headers] = [new URLSearchParams(), {}];
  for (const { name, in: place, schema } of parameters) {
    const { value } = form.elements.namedItem(name);
    if (place === "path") path = path.replace(`{${name}}`, encodeURIComponent(value));
    else if (!value) continue;
    else if (place === "header") headers[name] = value;
    else for (const one of schema.items ? value.trim().split(/\s*,\s*/) : [value]) query.append(name, one);
  }
  const address = `${path}${query.size ? `?${query}` : ""}`;
  let text = `${method} ${address}\n`;
  try {
    const response = await send(method, `.${address}`, form.querySelector("textarea")?.value, headers);
    const isJson = response.headers.get("Content-Type") === "application/json";
    text += `${response.status}\n${isJson ? JSON.stringify(await response.json(), null, 2) : await response.text()}`;
    // After a failure the idempotency key stays, so that sending again counts once.
    if (response.ok) for (const name in headers) form.elements.namedItem(name).value = randomId();
    if (response.status === 401) text += "\nEnter the key on the dashboard, in this tab.";
  } catch (error) {
    text += error.message;
  }
  const answer = html("pre", { tabindex: 0 }, text);
  form.querySelector("output").replaceChildren(answer);
  answer.scrollIntoView({ block: "nearest" });
}

function parameterRow({ name, in: place, required, description, schema }) {
  const placeholder = schema.examples?.[0] ?? (schema.items ? "a, b" : schema.default);
  return html(
    "label",
    { class: "parameter" },
    html("code", {}, name),
    html("span", {}, html("code", { class: "muted" }, typeOf(schema)), " ", description),
    html("input", { name, required, placeholder, value: place === "header" && randomId(), "aria-label": name }),
  );
}

function operation(method, path, { summary, description, parameters, requestBody, responses }) {
  const shape = (title, { content }) => [html("h4", {}, title), html("pre", { tabindex: 0 }, typeOf(Object.values(content)[0].schema))];
  const example = ({ content }) => JSON.stringify(content["application/json"].example);
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(method.toUpperCase(), path, parameters, event.target);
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
      parameters.map(parameterRow),
      requestBody && shape("Body", requestBody),
      requestBody && html("textarea", { rows: 3, required: true, "aria-label": "Body" }, example(requestBody)),
      html("button", { class: "primary" }, "Send"),
      html("output", {}),
      shape("Answer", responses[200]),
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
