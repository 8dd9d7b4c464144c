// The row browser: a table's rows under a prefix, a page at a time.

import { get, Refusal } from "./api.js";
import {
  bytes,
  element,
  fill,
  fullTableName,
  notify,
  plural,
  shortTableName,
  timestamp,
} from "./format.js";

const PAGE_ROWS = 20;
/** The node sends no more of a value than this. */
const VALUE_BYTES = 1000;

const tableInput = document.querySelector("#rows-table");
const prefixInput = document.querySelector("#rows-prefix");
const notice = document.querySelector("#rows-notice");
const page = document.querySelector("#rows-page");
const previousButton = document.querySelector("#rows-previous");
const nextButton = document.querySelector("#rows-next");

/** The page on view: its query, the first key of every page up to it, and that of the next. */
let shown = null;
let latestRequest = 0;

function cellColumns({ family, qualifier, timestamp_micros, value, value_bytes }) {
  const time = element("td", "faint", timestamp(timestamp_micros));
  time.title = `${timestamp_micros} µs`;
  const content = element("td", "", element("div", "key value", value));
  if (value_bytes > VALUE_BYTES) {
    content.append(element("div", "faint", `The start of ${bytes(value_bytes)}`));
  }
  return [element("td", "key", element("span", "faint", `${family}:`), qualifier), time, content];
}

function rowLines({ key, cells, has_more_cells }) {
  const lines = cells.map((cell) => element("tr", "", ...cellColumns(cell)));
  if (has_more_cells || cells.length === 0) {
    const remark = element("td", "faint", "This row has more cells than are shown.");
    remark.colSpan = 3;
    lines.push(element("tr", "", remark));
  }
  const heading = element("th", "key", key);
  heading.rowSpan = lines.length;
  lines[0].prepend(heading);
  lines[0].className = "first";
  return lines;
}

function showPage(query, starts, { rows, next }) {
  shown = { query, starts, next };
  page.hidden = rows.length === 0 && starts.length === 1 && next === null;
  notify(notice, page.hidden ? "No rows match." : "");
  page.querySelector("tbody").replaceChildren(...rows.flatMap(rowLines));
  const position = `Page ${starts.length}, ${plural(rows.length, "row")}`;
  document.querySelector("#rows-position").textContent = position;
  previousButton.disabled = starts.length === 1;
  nextButton.disabled = next === null;
}

function showFailure(error) {
  page.hidden = true;
  const outcome = error instanceof Refusal ? "were refused" : "could not be read";
  notify(notice, `The rows ${outcome}: ${error.message}`, "warning");
}

function read(query, starts) {
  const request = ++latestRequest;
  get("rows", { ...query, start: starts.at(-1), limit: PAGE_ROWS }).then(
    (answer) => request === latestRequest && showPage(query, starts, answer),
    (error) => request === latestRequest && showFailure(error),
  );
}

/** The names are only suggestions, since a token may read rows without seeing the status. */
export function offerRowTables({ tables }) {
  const names = tables.map(({ name }) => shortTableName(name));
  fill(
    document.querySelector("#table-names"),
    names.map((name) => new Option(name)),
  );
}

document.querySelector("#rows-form").addEventListener("submit", (event) => {
  event.preventDefault();
  read({ table: fullTableName(tableInput.value.trim()), prefix: prefixInput.value }, [""]);
});
previousButton.addEventListener("click", () => read(shown.query, shown.starts.slice(0, -1)));
nextButton.addEventListener("click", () => read(shown.query, [...shown.starts, shown.next]));
