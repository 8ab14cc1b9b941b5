// A line chart whose readings follow the pointer or the arrow keys.

import { html, svg } from "./dom.js";

const MARGIN = { left: 44, right: 5, top: 14, bottom: 18 };

export class Chart {
  #points = [];
  #marks = [];
  #whenEmpty = "";
  #cursor = null; // index of the point being read

  /** `x` and each of `series` name a field of the points; `least` is the lowest top of the y axis. */
  constructor({ title, hint, x, formatX, series, format, least = 0, fromZero = true }) {
    Object.assign(this, { title, hint, x, formatX, series, format, least, fromZero });
    this.caption = html("span", { class: "muted", title: hint });
    this.readings = html("p", { class: "readings" });
    this.plot = html("div", {
      class: "plot",
      tabindex: 0,
      role: "img",
      onpointermove: (event) => this.#point(event),
      onpointerleave: () => this.#read(null),
      onblur: () => this.#read(null),
      onkeydown: (event) => this.#step(event),
    });
    const head = html("figcaption", {}, html("h3", {}, title), this.caption);
    this.node = html("figure", { class: "card chart" }, head, this.readings, this.plot);
    new ResizeObserver(() => this.#draw()).observe(this.plot);
  }

  /** `marks` are { x, label } and are drawn as dashed lines. */
  update(points, marks, whenEmpty) {
    [this.#points, this.#marks, this.#whenEmpty] = [points, marks, whenEmpty];
    this.#draw();
  }

  #point(event) {
    const { left, width } = this.plot.getBoundingClientRect();
    const share = (event.clientX - left - MARGIN.left) / (width - MARGIN.left - MARGIN.right);
    this.#read(Math.round(share * (this.#points.length - 1)));
  }

  #step(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) this.#read((this.#cursor ?? this.#points.length - 1) + step);
  }

  #read(index) {
    this.#cursor = index === null ? null : Math.max(0, Math.min(index, this.#points.length - 1));
    this.#draw();
  }

  #draw() {
    const present = this.series.filter(({ key }) => this.#points.some((point) => point[key] != null));
    const pointed = this.#points[this.#cursor];
    const read = pointed ?? this.#points.at(-1);
    this.caption.textContent = pointed ? this.formatX(pointed[this.x]) : this.hint;
    this.readings.replaceChildren(
      ...present.map(({ key, label }, place) => {
        const value = read[key] == null ? "–" : this.format(read[key]);
        return html("span", {}, html("b", { class: `series-${place}` }, value), label);
      }),
    );
    this.plot.ariaLabel = `${this.title}: ${present.length ? this.readings.innerText : this.#whenEmpty}`;
    this.plot.replaceChildren(
      present.length ? this.#picture(present, pointed) : html("p", { class: "empty" }, this.#whenEmpty),
    );
  }

  #picture(series, pointed) {
    const points = this.#points;
    const [left, right] = [MARGIN.left, this.plot.clientWidth - MARGIN.right];
    const [top, bottom] = [MARGIN.top, this.plot.clientHeight - MARGIN.bottom];
    const [first, last] = [points[0][this.x], points.at(-1)[this.x]];
    const values = series.flatMap(({ key }) => points.map((point) => point[key])).filter((y) => y != null);
    const levels = ticks(this.fromZero ? 0 : Math.min(...values), Math.max(...values, this.least));
    const toX = (x) => left + ((x - first) / (last - first || 1)) * (right - left);
    const toY = (y) => bottom - ((y - levels[0]) / (levels.at(-1) - levels[0])) * (bottom - top);
    const upright = (x, name) => svg("line", { class: name, x1: toX(x), x2: toX(x), y1: top - 2, y2: bottom });
    const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);

    const grid = levels.flatMap((level) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: toY(level), y2: toY(level) }),
      label(left - 6, toY(level) + 3.5, "end", level ? this.format(level) : "0"),
    ]);
    const marks = this.#marks.filter(({ x }) => x >= first && x <= last);
    const hasRoom = (mark) => !marks.some(({ x }) => x > mark.x && toX(x) - toX(mark.x) < 56);
    const lines = series.map(({ key }, place) => {
      const runs = unbroken(points, key).map((run) => run.map((point) => [toX(point[this.x]), toY(point[key])]));
      const shapes = runs.flatMap((run) => [
        this.fromZero && svg("path", { class: "area", d: `M${run[0][0]},${bottom}L${run.join("L")}V${bottom}Z` }),
        run.length > 1
          ? svg("path", { class: "line", d: `M${run.join("L")}` })
          : svg("circle", { cx: run[0][0], cy: run[0][1], r: 2 }),
      ]);
      const dot = pointed?.[key] != null && svg("circle", { cx: toX(pointed[this.x]), cy: toY(pointed[key]), r: 3.5 });
      return svg("g", { class: `series-${place}` }, shapes, dot);
    });
    return svg(
      "svg",
      {},
      grid,
      label(left, bottom + 14, "start", this.formatX(first)),
      label(right, bottom + 14, "end", this.formatX(last)),
      marks.map(({ x }) => upright(x, "mark")),
      marks.filter(hasRoom).map((mark) => label(Math.min(toX(mark.x), right - 24), top - 5, "middle", mark.label)),
      pointed && upright(pointed[this.x], "cursor"),
      lines,
    );
  }
}

/** Round levels that enclose low to high. */
function ticks(low, high) {
  const rough = Math.max(high - low, Math.abs(high) / 10, 1e-9) / 3;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  const start = Math.floor(low / step);
  const steps = Math.max(Math.ceil(high / step) - start, 1);
  return Array.from({ length: steps + 1 }, (_, place) => (start + place) * step);
}

/** The runs of points that have a value, so that missing time shows as a gap. */
function unbroken(points, key) {
  const runs = [[]];
  for (const point of points) {
    if (point[key] == null) runs.push([]);
    else runs.at(-1).push(point);
  }
  return runs.filter((run) => run.length);
}
