// A line plot that grows a point at a time.

import { element, oncePerFrame, svgElement } from "../dom.js";

const MOST_POINTS = 2000;

export class Plot {
  #svg = svgElement("svg", { role: "img" });
  #points = [];
  #refresh = oncePerFrame(() => this.#render());

  constructor(frame) {
    frame.append(element("div", { className: "axes" }, this.#svg));
  }

  add(x, y) {
    if (!Number.isFinite(x) || !Number.isFinite(y)) return;
    if (this.#points.length === MOST_POINTS) this.#thin();
    this.#points.push([x, y]);
    this.#refresh();
  }

  /** Keep a point in each of a number of columns. Dropping every other point would thin out the line's start. */
  #thin() {
    const { share } = axis(this.#points.map(([x]) => x));
    const columns = new Map(this.#points.map((point) => [Math.round((share(point[0]) * MOST_POINTS) / 2), point]));
    this.#points = [...columns.values()];
  }

  #render() {
    const across = axis(this.#points.map(([x]) => x));
    const up = axis(this.#points.map(([, y]) => y));
    const points = this.#points.map(([x, y]) => `${across.share(x)},${1 - up.share(y)}`).join(" ");
    this.#svg.ariaLabel = `A line plot whose last point is (${this.#points.at(-1).map(format).join(", ")})`;
    this.#svg.replaceChildren(
      ...up.ticks.flatMap((tick) => {
        const y = `${100 * (1 - up.share(tick))}%`;
        return [
          svgElement("line", { x2: "100%", y1: y, y2: y }),
          svgElement("text", { x: -8, y, dy: 4, "text-anchor": "end" }, format(tick)),
        ];
      }),
      ...across.ticks.map((tick) => {
        const x = `${100 * across.share(tick)}%`;
        return svgElement("text", { x, y: "100%", dy: 17, "text-anchor": "middle" }, format(tick));
      }),
      svgElement("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, svgElement("polyline", { points })),
    );
  }
}

/** Round `ticks` that span `values`, and the `share` of the way along them at which a value lies. */
function axis(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const rough = (Math.max(high - low, Math.abs(high) * 1e-5) || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.floor(low / step);
  const count = Math.max(1, Math.ceil(high / step) - first);
  return {
    ticks: Array.from({ length: count + 1 }, (_, index) => (first + index) * step),
    share: (value) => (value / step - first) / count,
  };
}

function format(value) {
  const rounded = Number(value.toPrecision(6));
  return rounded && Math.abs(Math.log10(Math.abs(rounded))) > 4 ? rounded.toExponential() : String(rounded);
}
