// Shows the cluster's status, with rates and latencies from the differences between polls.

import {
  age,
  bar,
  bytes,
  clipped,
  dollars,
  element,
  fill,
  keyRange,
  latency,
  NOTHING,
  percent,
  plural,
  rate,
  shortTableName,
  sparkline,
  whole,
} from "./format.js";

const WINDOW_SECONDS = 10;
const TREND_POLLS = 60;
const MOST_TABLES = 100;
const MOST_ACTIVE_TABLETS = 20;
const MOST_STILL_TABLETS = 8;
const SECONDS_A_MONTH = 730 * 3600;
const DOLLARS_A_REQUEST = { puts: 5 / 1e6, gets: 0.4 / 1e6, deletes: 0 };
const COUNTERS = ["log_commits", "puts", "put_bytes", "gets", "get_bytes", "deletes"];
const STATE_TONES = { up: "good", joining: "busy", draining: "warning", unreachable: "bad" };

let previous = null;
/** What each server did between two polls, for the last few polls. */
const intervals = [];
/** The rates at each poll, oldest first. */
const trend = [];

const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);
const total = (items, field) => sum(items, (item) => item[field]);
const byLoad = (a, b) => b.rows_per_second - a.rows_per_second;
const isReachable = (server) => server.state !== "unreachable";

/** Returns null if a counter fell, which means that the server restarted. */
function workBetween(before, after) {
  const calls = after.calls.map(({ method, count, errors, buckets }) => {
    const old = before.calls.find((call) => call.method === method);
    return {
      method,
      count: count - (old?.count ?? 0),
      errors: errors - (old?.errors ?? 0),
      buckets: buckets.map((inBucket, at) => inBucket - (old?.buckets[at] ?? 0)),
    };
  });
  const counters = COUNTERS.map((name) => [name, after[name] - before[name]]);
  if (counters.some(([, rise]) => rise < 0) || calls.some((call) => call.count < 0)) return null;
  return { address: after.address, calls, ...Object.fromEntries(counters) };
}

function recordInterval(before, after) {
  const seconds = (after.now_micros - before.now_micros) / 1e6;
  if (seconds <= 0) return;
  const known = new Map(before.servers.filter(isReachable).map((old) => [old.address, old]));
  const work = after.servers
    .filter((server) => isReachable(server) && known.has(server.address))
    .flatMap((server) => workBetween(known.get(server.address), server) ?? []);
  intervals.push({ seconds, work });
  while (total(intervals.slice(1), "seconds") >= WINDOW_SECONDS) intervals.shift();
}

/** Interpolates within a bucket. The last bucket has no upper bound, so it gives its lower one. */
function percentile(calls, bounds, fraction) {
  let rank = fraction * total(calls, "count");
  if (rank === 0) return null;
  for (const [at, upper] of bounds.entries()) {
    const inBucket = sum(calls, (call) => call.buckets[at]);
    const lower = bounds[at - 1] ?? 0;
    if (rank <= inBucket) {
      return { micros: lower + ((upper - lower) * rank) / inBucket, isAbove: false };
    }
    rank -= inBucket;
  }
  return { micros: bounds.at(-1), isAbove: true };
}

function currentRates(status) {
  const seconds = total(intervals, "seconds");
  const work = intervals.flatMap((interval) => interval.work);
  const calls = work.flatMap((done) => done.calls);
  const ofCalls = (some) => ({
    count: total(some, "count") / seconds,
    errors: total(some, "errors") / seconds,
    p50: percentile(some, status.bucket_bounds_micros, 0.5),
    p99: percentile(some, status.bucket_bounds_micros, 0.99),
  });
  const ofGroups = (items, field, measure) => {
    const groups = Map.groupBy(items, (item) => item[field]);
    return new Map([...groups].map(([name, group]) => [name, measure(group)]));
  };
  return {
    ...Object.fromEntries(COUNTERS.map((name) => [name, total(work, name) / seconds])),
    rows: total(status.servers, "rows_per_second"),
    calls: ofCalls(calls),
    rowCalls: ofCalls(calls.filter((call) => /^(Bigtable|Rows)\//.test(call.method))),
    methods: ofGroups(calls, "method", ofCalls),
    commits: ofGroups(work, "address", (some) => total(some, "log_commits") / seconds),
  };
}

const monthlyCost = (rates, kind) => rates[kind] * DOLLARS_A_REQUEST[kind] * SECONDS_A_MONTH;
const monthlyBill = (rates) =>
  sum(Object.keys(DOLLARS_A_REQUEST), (kind) => monthlyCost(rates, kind));

const cell = (...children) => element("td", "", ...children);
const number = (text, tone = "") => element("td", `number ${tone}`, text);
const row = (...cells) => element("tr", "", ...cells);
const badge = (text, tone) => element("span", `badge ${tone}`, text);
const trendOf = (measure) => sparkline(trend.map((rates) => measure(rates) ?? 0));
const quantile = (found) => (found ? (found.isAbove ? "> " : "") + latency(found.micros) : NOTHING);
const fillRows = (section, rows) => fill(document.querySelector(`#${section} tbody`), rows);

function write(selector, text) {
  fill(document.querySelector(selector), text ? [new Text(text)] : []);
}

function showFacts(status) {
  const facts = {
    Node: status.node,
    Master: status.master,
    Store: status.store,
    Locks: status.lock_service,
  };
  const fact = ([name, value]) =>
    element("div", "", element("dt", "", name), element("dd", "", clipped(value)));
  fill(document.querySelector("#facts"), Object.entries(facts).map(fact));
}

function figure(name, value, detail, { chart = "", isAlarming = false } = {}) {
  return element(
    "div",
    isAlarming ? "alarming" : "",
    element("dt", "", name),
    element("dd", "value", element("span", "", value), chart),
    element("dd", "detail", detail),
  );
}

function showFigures(status, departed, rates) {
  const { servers, tables, tablets } = status;
  const reachable = servers.filter(isReachable).length;
  const losses = [
    [servers.length - reachable, "unreachable"],
    [departed.length, "gone in the last hour"],
  ].flatMap(([count, fate]) => (count ? `${count} ${fate}` : []));
  const errors = rates?.calls.errors;
  fill(document.querySelector("#figures"), [
    figure("Servers", whole(reachable), losses.join(", ") || "All reachable", {
      isAlarming: losses.length > 0,
    }),
    figure(
      "Rows a second",
      rate(total(servers, "rows_per_second")),
      `Over ${plural(tablets.length, "tablet")}`,
      { chart: trendOf((past) => past.rows) },
    ),
    figure(
      "Calls a second",
      rates ? rate(rates.calls.count) : NOTHING,
      errors ? `${rate(errors)} a second fail` : "No errors",
      { chart: trendOf((past) => past.calls.count) },
    ),
    figure(
      "Row calls, p99",
      quantile(rates?.rowCalls.p99),
      `p50 ${quantile(rates?.rowCalls.p50)}`,
      {
        chart: trendOf((past) => past.rowCalls.p99?.micros),
      },
    ),
    figure("Stored", bytes(total(tables, "stored_bytes")), `In ${plural(tables.length, "table")}`),
    figure(
      "Store requests, a month",
      rates ? dollars(monthlyBill(rates)) : NOTHING,
      status.is_bucket ? "At S3 list prices" : "If the store were on S3",
      { chart: trendOf(monthlyBill) },
    ),
  ]);
}

function lostServerRow(address, state, explanation) {
  const rest = cell(explanation);
  rest.colSpan = 7;
  return element("tr", "lost", cell(clipped(address, "key")), cell(badge(state, "bad")), rest);
}

function showServers(status, departed, rates) {
  const load = total(status.servers, "rows_per_second") || 1;
  const gone = departed.map(({ address, since_micros }) => {
    const ago = age((status.now_micros - since_micros) / 1e6);
    return lostServerRow(address, "gone", `Died or left ${ago} ago`);
  });
  const silent = status.servers
    .filter((server) => !isReachable(server))
    .map(({ address, state }) => lostServerRow(address, state, "A member that does not answer"));
  const live = status.servers.filter(isReachable).map((server) => {
    const commits = rates?.commits.get(server.address);
    const share = server.rows_per_second / load;
    const mark = server.address === status.master ? element("span", "tag", "master") : "";
    return row(
      cell(clipped(server.address, "key"), mark),
      cell(badge(server.state, STATE_TONES[server.state])),
      element("td", "faint", server.roles.join(", ")),
      number(whole(server.tablets)),
      number(bytes(server.stored_bytes)),
      number(bytes(server.memtable_bytes)),
      number(commits === undefined ? NOTHING : rate(commits)),
      number(rate(server.rows_per_second)),
      element("td", "share", bar(share), element("span", "faint", percent(share))),
    );
  });
  fillRows("servers", [...silent, ...gone, ...live]);
}

function showCalls(rates) {
  const wasCalled = ([method]) => trend.some((past) => past.methods.get(method)?.count > 0);
  const methods = [...(rates?.methods ?? [])].filter(wasCalled);
  methods.sort(([a], [b]) => a.localeCompare(b));
  const methodRow = ([method, { count, errors, p50, p99 }]) =>
    row(
      cell(method),
      number(rate(count)),
      cell(trendOf((past) => past.methods.get(method)?.count)),
      number(rate(errors), errors ? "alarming" : "faint"),
      number(quantile(p50)),
      number(quantile(p99)),
      cell(trendOf((past) => past.methods.get(method)?.p99?.micros)),
    );
  fillRows("calls", methods.map(methodRow));
  write(
    "#calls .footnote",
    methods.length
      ? "Rows/… are calls at a tablet’s owner, from the Rust client and from other gateways."
      : "No calls yet.",
  );
}

function showStore(status, rates) {
  const kindRow = (name, kind, volume) =>
    row(
      cell(name),
      number(rates ? rate(rates[kind]) : NOTHING),
      number(rates && volume ? bytes(rates[volume]) : NOTHING),
      number(rates ? dollars(monthlyCost(rates, kind)) : NOTHING),
    );
  fillRows("store", [
    kindRow("Puts", "puts", "put_bytes"),
    kindRow("Gets", "gets", "get_bytes"),
    kindRow("Deletes", "deletes"),
  ]);
  const basis = status.is_bucket
    ? "At S3 Standard list prices"
    : "This store is not a bucket. This is what one would cost at S3 Standard list prices";
  const price = (kind) => `${dollars(DOLLARS_A_REQUEST[kind] * 1e6)} a million ${kind}`;
  write("#store .footnote", `${basis}: ${price("puts")}, ${price("gets")}, deletes free.`);
}

function activitiesOf({ motion, compacting }) {
  return [...(motion === "still" ? [] : [motion]), ...(compacting ? ["compacting"] : [])];
}

function showTablets({ tablets }) {
  const isActive = (tablet) => activitiesOf(tablet).length > 0;
  const { active = [], still = [] } = Object.groupBy(tablets.toSorted(byLoad), (tablet) =>
    isActive(tablet) ? "active" : "still",
  );
  const shown = [...active.slice(0, MOST_ACTIVE_TABLETS), ...still.slice(0, MOST_STILL_TABLETS)];
  const tabletRow = (tablet) =>
    row(
      cell(clipped(shortTableName(tablet.table))),
      cell(keyRange(tablet.start_key, tablet.end_key)),
      cell(clipped(tablet.server || NOTHING, "key")),
      number(bytes(tablet.stored_bytes)),
      number(rate(tablet.rows_per_second)),
      element("td", "activity", ...activitiesOf(tablet).map((name) => badge(name, "busy"))),
    );
  fillRows("tablets", shown.map(tabletRow));
  const tally = [...Map.groupBy(active.flatMap(activitiesOf), (name) => name)];
  const summary = tally.map(([name, all]) => `${whole(all.length)} ${name}`).join(", ");
  write("#tablets .aside", summary || "None in motion or compacting");
  const extent = `${whole(shown.length)} of ${plural(tablets.length, "tablet")}`;
  write("#tablets .footnote", `${extent}: those in motion or compacting, then the busiest.`);
}

function showTables({ tables }) {
  const shown = tables.toSorted((a, b) => b.stored_bytes - a.stored_bytes).slice(0, MOST_TABLES);
  const tableRow = (table) =>
    row(
      cell(clipped(shortTableName(table.name))),
      number(bytes(table.stored_bytes)),
      number(whole(table.tablets)),
      number(whole(table.files)),
      number(whole(table.most_runs)),
    );
  fillRows("tables", shown.map(tableRow));
  const extent = `${whole(shown.length)} of ${plural(tables.length, "table")}`;
  write("#tables .footnote", `${extent}, the largest first.`);
}

export function showCluster(status) {
  if (previous) recordInterval(previous, status);
  previous = status;
  if (intervals.length) trend.push(currentRates(status));
  if (trend.length > TREND_POLLS) trend.shift();

  const rates = trend.at(-1);
  const members = new Set(status.servers.map((server) => server.address));
  const departed = status.departed.filter((node) => !members.has(node.address));
  showFacts(status);
  showFigures(status, departed, rates);
  showServers(status, departed, rates);
  showCalls(rates);
  showStore(status, rates);
  showTablets(status);
  showTables(status);
}
