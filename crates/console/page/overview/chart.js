// Figures by day, as stacked bars or as lines.

/** @import { Series } from "./series.js" */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { useCell } from "../parts/cell.js";
import { day } from "../parts/format.js";
import { html } from "../parts/html.js";
import { isDark } from "../shell/theme.js";

/** @typedef {{ kind: "bars" | "lines", days: string[], series: Series[], format: (value: number) => string }} Plot */

const HEIGHT = 150;
const CHARACTER_WIDTH = 6.5;

/** @param {Plot & { blank: string }} props `blank` is said if all of its values are zero. */
export function Chart({ blank, ...plot }) {
  const frame = useRef(/** @type {HTMLElement | null} */ (null));
  const [pointed, point] = useState(/** @type {number | null} */ (null));
  const isBlank = !plot.series.some(({ values }) => values.some(Boolean));

  useLayoutEffect(() => {
    const element = frame.current;
    if (!element || isBlank) return;
    const chart = new uPlot(options(plot, element, point), data(plot), element);
    const observer = new ResizeObserver(() =>
      chart.setSize({ width: element.clientWidth, height: HEIGHT }),
    );
    observer.observe(element);
    return () => {
      observer.disconnect();
      chart.destroy();
    };
  }, [JSON.stringify(plot), useCell(isDark)]);

  return html`<div class="chart" style=${{ height: `${HEIGHT}px` }}>
    <div ref=${frame} role="img" aria-label="A chart by day. The table below has its figures." />
    ${isBlank && html`<p class="blank">${blank}</p>`}
    ${!isBlank && pointed !== null && plot.days[pointed] && html`<${Tip} plot=${plot} at=${pointed} />`}
  </div>`;
}

/** @param {{ plot: Plot, at: number }} props */
const Tip = ({ plot: { days, series, format }, at }) =>
  html`<div class="tip ${at < days.length / 2 ? "right" : "left"}">
    <strong>${day(days[at])}</strong>
    ${series
      .filter(({ values }) => values[at])
      .map(
        ({ name, color, values }) => html`<div>
          <span class="swatch" style=${{ background: `var(${color})` }} />
          <span class="clipped grows">${name}</span>
          <span class="figure">${format(values[at] ?? 0)}</span>
        </div>`,
      )}
  </div>`;

/**
 * The library does not stack, so each bar is as high as it and those beneath it, and the highest is drawn first.
 * @param {Plot} plot @returns {uPlot.AlignedData}
 */
function data({ kind, days, series }) {
  /** @param {Series} _ @param {number} top */
  const stacked = (_, top) =>
    days.map(
      (_, at) =>
        series.slice(0, top + 1).reduce((sum, { values }) => sum + (values[at] ?? 0), 0) || null,
    );
  const heights = kind === "bars" ? series.map(stacked) : series.map(({ values }) => values);
  return [days.map((_, at) => at), ...heights.reverse()];
}

/**
 * @param {Plot} plot @param {HTMLElement} element @param {(at: number | null) => void} point
 * @returns {uPlot.Options}
 */
function options({ kind, days, series, format }, element, point) {
  /** A canvas cannot read a variable, or choose between light and dark. @param {string} variable */
  const resolve = (variable) => {
    element.style.color = `var(${variable})`;
    return getComputedStyle(element).color;
  };
  const axis = {
    stroke: resolve("--soft"),
    font: `11px ${getComputedStyle(element).fontFamily}`,
    ticks: { show: false },
  };
  const bars = uPlot.paths.bars?.({ size: [0.72, 28] });
  const isWhole = series.every(({ values }) =>
    values.every((value) => Number.isInteger(value ?? 0)),
  );
  const steps = Array.from({ length: 18 }, (_, at) =>
    [1, 2, 5].map((it) => it * 10 ** (at - 6)),
  ).flat();
  return {
    width: element.clientWidth,
    height: HEIGHT,
    padding: [8, 12, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false, y: false } },
    hooks: { setCursor: [({ cursor }) => point(cursor.idx ?? null)] },
    scales: {
      x: { time: false, range: [-0.5, days.length - 0.5] },
      y: { range: (_, __, most) => [0, most * 1.08] },
    },
    axes: [
      {
        ...axis,
        size: 22,
        grid: { show: false },
        space: 56,
        incrs: [1, 2, 7, 14, 28, 56],
        values: (_, places) => places.map((at) => (days[at] ? day(days[at]) : "")),
      },
      {
        ...axis,
        grid: { stroke: resolve("--line"), width: 1 },
        space: 28,
        incrs: steps.filter((step) => step >= 1 || !isWhole),
        size: (_, labels) =>
          12 + CHARACTER_WIDTH * Math.max(2, ...(labels ?? []).map((it) => it.length)),
        values: (_, figures) => figures.map((figure) => (figure ? format(figure) : "0")),
      },
    ],
    series: [
      {},
      ...series.toReversed().map(({ color, values }) => {
        const paint = resolve(color);
        if (kind === "bars") return { fill: paint, width: 0, paths: bars, points: { show: false } };
        // One day alone makes no line.
        const isAlone = values.filter((value) => value !== null).length === 1;
        return {
          stroke: paint,
          width: 1.5,
          spanGaps: true,
          points: { show: isAlone, size: 6, fill: paint },
        };
      }),
    ],
  };
}
