// The heat map: one table's key ranges from top to bottom, and time from left to right.

import { poll, Refusal } from "./api.js";
import {
  clipped,
  clock,
  compact,
  element,
  fill,
  keyRange,
  notify,
  percent,
  rate,
  shortTableName,
} from "./format.js";

const POLL_MILLIS = 5000;
const FEWEST_COLUMNS = 24;
const RECENT_COLUMNS = 2;
/** How many times its even share a band must carry to reach the top of the scale. */
const HOT_FACTOR = 8;
const LOWEST_TOP_RATE = 10;
const KEY_LABEL_PIXELS = 24;
const TIME_LABEL_PIXELS = 90;
const TICK_SECONDS = [15, 30, 60, 120, 300];
const COLOUR_STOPS = 6;

const picker = document.querySelector("#heat-table");
const hottest = document.querySelector("#hottest");
const notice = document.querySelector("#heat-notice");
const chart = document.querySelector("#heat-chart");
const canvas = document.querySelector("#heat-map");
const cursor = document.querySelector("#heat-cursor");
const readout = document.querySelector("#heat-readout");

let heat = null;
let watched = null;
let isPickedByUser = false;
let stopPolling = () => {};
/** Where the pointer is, as fractions of the map's sides. */
let pointer = null;

const sum = (values) => values.reduce((total, value) => total + value, 0);
const columnCount = () => Math.max(FEWEST_COLUMNS, heat.times.length);
/** A short history is drawn at the right, so that the present is always at the edge. */
const blankColumns = () => columnCount() - heat.times.length;

function place(node, fractions) {
  for (const [side, fraction] of Object.entries(fractions)) node.style[side] = `${fraction * 100}%`;
  return node;
}

/** Leaves headroom over an even load, which would otherwise be drawn as hot everywhere. */
function topRate() {
  const evenShare = Math.max(...heat.rates.map(sum)) / heat.keys.length;
  const peak = Math.max(...heat.rates.map((column) => Math.max(...column)));
  return Math.max(LOWEST_TOP_RATE, peak, evenShare * Math.min(HOT_FACTOR, heat.keys.length));
}

/** Returns a function from 0..1 to a colour of the style sheet's ramp. */
function colourRamp() {
  const style = getComputedStyle(canvas);
  const stops = Array.from({ length: COLOUR_STOPS }, (_, at) => {
    const channels = style.getPropertyValue(`--heat-${at}`).match(/\w\w/g);
    return channels.map((hex) => Number.parseInt(hex, 16));
  });
  return (level) => {
    const position = level * (COLOUR_STOPS - 1);
    const low = Math.min(Math.floor(position), COLOUR_STOPS - 2);
    const mix = (from, at) => from + (stops[low + 1][at] - from) * (position - low);
    return `rgb(${stops[low].map(mix).join(" ")})`;
  };
}

function drawCells(top) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  const colour = colourRamp();
  // Whole pixels leave no seams between cells.
  const x = (column) => Math.round(((column + blankColumns()) * canvas.width) / columnCount());
  const y = (band) => Math.round((band * canvas.height) / heat.keys.length);
  heat.rates.forEach((bands, column) => {
    bands.forEach((value, band) => {
      // The root keeps a light load visible beside a hot spot.
      context.fillStyle = colour(Math.sqrt(value / top));
      context.fillRect(x(column), y(band), x(column + 1) - x(column), y(band + 1) - y(band));
    });
  });
}

function labelScale(top) {
  const label = (level) =>
    place(element("span", "", compact(top * level ** 2)), { top: 1 - level });
  document.querySelector("#heat-scale").replaceChildren(...[0, 0.25, 0.5, 0.75, 1].map(label));
}

function labelKeys() {
  const stride = Math.ceil((heat.keys.length * KEY_LABEL_PIXELS) / canvas.clientHeight);
  const labels = heat.keys.flatMap((key, band) => {
    if (band % stride) return [];
    const label = element("span", "", key ? clipped(key, "key") : "start");
    return place(label, { top: band / heat.keys.length });
  });
  document.querySelector("#heat-keys").replaceChildren(...labels);
}

function labelTimes() {
  const span = columnCount() * heat.step_micros;
  const end = heat.times.at(-1) + heat.step_micros;
  const closest = (span * TIME_LABEL_PIXELS) / canvas.clientWidth;
  const step = 1e6 * (TICK_SECONDS.find((tick) => tick * 1e6 >= closest) ?? TICK_SECONDS.at(-1));
  const labels = [];
  for (let time = Math.ceil((end - span) / step) * step; time < end; time += step) {
    labels.push(place(element("span", "", clock(time)), { left: 1 - (end - time) / span }));
  }
  document.querySelector("#heat-times").replaceChildren(...labels);
}

/** Names the busiest band, with those of its neighbours that are at least half as busy. */
function describeHottest() {
  const recent = heat.rates.slice(-RECENT_COLUMNS);
  const rates = heat.keys.map((_, band) => sum(recent.map((bands) => bands[band])) / recent.length);
  const peak = Math.max(...rates);
  if (peak === 0) return [element("span", "faint", "No load just now")];
  let first = rates.indexOf(peak);
  let end = first + 1;
  while (rates[first - 1] >= peak / 2) first -= 1;
  while (rates[end] >= peak / 2) end += 1;
  const load = sum(rates.slice(first, end));
  const loadShare = percent(load / sum(rates));
  const dataShare = percent((end - first) / rates.length);
  return [
    element("span", "faint", "Hottest now: "),
    keyRange(heat.keys[first], heat.keys[end]),
    element("strong", "", ` ${rate(load)} rows/s`),
    element("span", "faint", `, ${loadShare} of the load on about ${dataShare} of the data`),
  ];
}

function showReadout() {
  const slot = pointer && Math.floor(pointer.x * columnCount());
  const band = pointer && Math.floor(pointer.y * heat.keys.length);
  const column = slot - blankColumns();
  const value = pointer ? heat.rates[column]?.[band] : undefined;
  cursor.hidden = readout.hidden = value === undefined;
  if (value === undefined) return;

  const [width, height] = [1 / columnCount(), 1 / heat.keys.length];
  place(cursor, { left: slot * width, top: band * height, width, height });
  place(readout, { left: pointer.x, top: pointer.y });
  readout.classList.toggle("leftward", pointer.x > 0.5);
  readout.classList.toggle("upward", pointer.y > 0.5);
  const time = heat.times[column];
  readout.replaceChildren(
    element("strong", "", `${rate(value)} rows/s`),
    keyRange(heat.keys[band], heat.keys[band + 1]),
    element("span", "faint", `${clock(time)} to ${clock(time + heat.step_micros)}`),
  );
}

function draw() {
  if (!heat || !canvas.clientWidth) return;
  const top = topRate();
  drawCells(top);
  labelScale(top);
  labelKeys();
  labelTimes();
  showReadout();
}

function showNothing(reason, tone) {
  heat = pointer = null;
  chart.hidden = true;
  hottest.replaceChildren();
  notify(notice, reason, tone);
}

function showHeat(answer) {
  if (answer.times.length === 0) {
    showNothing("No load has been recorded for this table yet.");
    return;
  }
  heat = answer;
  chart.hidden = false;
  notify(notice);
  fill(hottest, describeHottest());
  draw();
}

function showFailure(error) {
  if (error instanceof Refusal)
    showNothing(`The heat map was refused: ${error.message}`, "warning");
  else notify(notice, `The heat map is ${heat ? "stale" : "missing"}: ${error.message}`, "warning");
}

function watch(table) {
  stopPolling();
  watched = table;
  showNothing(table ? "Loading…" : "There are no tables yet.");
  if (table) stopPolling = poll("heat", { table }, POLL_MILLIS, showHeat, showFailure);
}

/** Until the user picks a table, follows the busiest, but does not flit between near equals. */
export function offerHeatTables({ tables, tablets }) {
  const loads = new Map(tables.map(({ name }) => [name, 0]));
  for (const { table, rows_per_second } of tablets) {
    if (loads.has(table)) loads.set(table, loads.get(table) + rows_per_second);
  }
  const [busiest, load] = [...loads].sort(([, a], [, b]) => b - a)[0] ?? [];
  const isOvertaken = !isPickedByUser && load > 2 * loads.get(watched);
  if (!loads.has(watched) || isOvertaken) watch(busiest);

  fill(
    picker,
    tables.map(({ name }) => new Option(shortTableName(name), name)),
  );
  picker.hidden = tables.length === 0;
  if (picker.value !== watched) picker.value = watched;
}

picker.addEventListener("change", () => {
  isPickedByUser = true;
  watch(picker.value);
});
canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
  pointer = { x: offsetX / canvas.clientWidth, y: offsetY / canvas.clientHeight };
  if (heat) showReadout();
});
canvas.addEventListener("pointerleave", () => {
  pointer = null;
  if (heat) showReadout();
});
new ResizeObserver(draw).observe(canvas);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
