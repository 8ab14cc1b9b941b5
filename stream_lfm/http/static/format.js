const formatter = (options) => new Intl.NumberFormat("en", options).format;

export const count = formatter({ maximumFractionDigits: 0 });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const decimal = formatter({ maximumSignificantDigits: 3 });
export const exact = formatter({ maximumFractionDigits: 6 });
export const percent = formatter({ style: "percent", maximumSignificantDigits: 3 });
export const precise = formatter({ minimumSignificantDigits: 3, maximumSignificantDigits: 3 });

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [0.001, "ms"]];

export function duration(seconds) {
  const [size, unit] = UNITS.find(([size]) => seconds >= size) ?? UNITS.at(-1);
  const amount = seconds / size;
  return `${amount < 10 ? Number(amount.toFixed(1)) : Math.round(amount)} ${unit}`;
}

export const age = (seconds) => (seconds < 1 ? "just now" : `${duration(Math.round(seconds))} ago`);
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB");
export const date = (seconds) => new Date(seconds * 1000).toLocaleDateString("en-GB", { dateStyle: "medium" });
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
