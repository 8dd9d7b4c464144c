// Starts the page: asks for a token, polls the status, and says how fresh it is.

import { poll, Refusal, requests, token } from "./api.js";
import { showCluster } from "./cluster.js";
import { age, notify } from "./format.js";
import { offerHeatTables } from "./heat.js";
import { offerRowTables } from "./rows.js";

const POLL_MILLIS = 2000;
const STALE_SECONDS = 6;

const cluster = document.querySelector("#cluster");
const freshness = document.querySelector("#freshness");
const notice = document.querySelector("#status-notice");
const tokenForm = document.querySelector("#token-form");
const forgetToken = document.querySelector("#forget-token");

let answeredAt = performance.now();
let failure = null;

/** Returns the badge's text and tone, and a notice. */
function describeFreshness() {
  const seconds = (performance.now() - answeredAt) / 1000;
  const cause = failure?.message ?? "the node has not answered yet";
  if (failure instanceof Refusal) {
    return ["No access", "warning", `The status and the heat map were refused: ${cause}`];
  }
  if (!failure && seconds < STALE_SECONDS)
    return cluster.hidden ? ["Connecting"] : ["Live", "good"];
  if (cluster.hidden) return ["No status", "warning", `There is no status: ${cause}`];
  return ["Stale", "warning", `These figures are stale, from ${age(seconds)} ago: ${cause}`];
}

function showFreshness() {
  const [label, tone = "", explanation] = describeFreshness();
  freshness.textContent = label;
  freshness.className = `badge ${tone}`;
  notify(notice, explanation, tone);
  cluster.classList.toggle("stale", Boolean(explanation));
}

function showStatus(status) {
  answeredAt = performance.now();
  failure = null;
  cluster.hidden = false;
  showCluster(status);
  offerHeatTables(status);
  offerRowTables(status);
  showFreshness();
}

function showFailure(error) {
  failure = error;
  if (error instanceof Refusal) cluster.hidden = true;
  showFreshness();
}

requests.addEventListener("refusal", () => {
  tokenForm.hidden = false;
  document.querySelector("#token-reason").textContent = token.get()
    ? "The present token was refused for part of this page."
    : "This cluster needs a token. It is kept only in this tab.";
});

// Reloading leaves nothing on the page that the previous token fetched.
tokenForm.addEventListener("submit", (event) => {
  event.preventDefault();
  token.keep(document.querySelector("#token").value.trim());
  location.reload();
});
forgetToken.addEventListener("click", () => {
  token.forget();
  location.reload();
});
forgetToken.hidden = !token.get();

poll("status", {}, POLL_MILLIS, showStatus, showFailure);
// A request that hangs reports nothing, so age is also checked by the clock.
setInterval(showFreshness, 1000);
