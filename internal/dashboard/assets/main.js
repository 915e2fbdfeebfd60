// Asks for the status each second, and for the token when the relay wants one.

import * as api from "./api.js";
import { updateDead } from "./dead.js";
import { byId, h, patch } from "./dom.js";
import { clip, clock } from "./format.js";
import { showStreams } from "./streams.js";
import { showVerdict } from "./verdict.js";

let lastHeard; // when the relay last answered, in seconds
let nextPoll;

// The page is in one of three states: live, away or login.
function enter(state, label, tone) {
  document.body.className = state;
  byId("login").hidden = state !== "login";
  byId("away").hidden = state !== "away";
  byId("live").hidden = state === "login" || !lastHeard;
  byId("forget").hidden = !api.token.get();
  patch(byId("pulse"), h(`i.dot.${tone}`), label);
  if (state !== "live") document.title = `${label} · Weir`;
}

function show(status) {
  lastHeard = Date.now() / 1000;
  enter("live", "Live", "ok");
  showVerdict(status);
  showStreams(lastHeard, status);
  updateDead(status);
}

function showAbsence(error) {
  enter("away", "No answer", "bad");
  patch(byId("away"),
    h("strong.kind", "No answer"),
    h("p.sentence", "The relay is not answering", error instanceof api.Refusal ? `: ${clip(error.message, 300)}.` : "."),
    h("p.advice", lastHeard && `What is below is from ${clock(lastHeard)}. `, "This page keeps trying."));
}

function askForToken(refusal) {
  const wrong = api.token.get() ? "That is not the relay's token." : "";
  patch(byId("refusal"), refusal.code === 401 ? wrong : `The relay refused: ${refusal.message}.`);
  api.token.forget();
  byId("dead").close();
  enter("login", "Token needed", "warn");
  byId("token").focus();
}

async function poll() {
  const outcome = await api.status().catch((error) => error);
  if (outcome instanceof api.Refusal && [401, 403].includes(outcome.code)) return askForToken(outcome);
  clearTimeout(nextPoll);
  nextPoll = setTimeout(poll, 1000);
  if (outcome instanceof Error) showAbsence(outcome);
  else show(outcome);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  api.token.set(byId("token").value.trim());
  event.target.reset();
  poll();
});
byId("forget").addEventListener("click", () => {
  api.token.forget();
  location.reload();
});

patch(byId("host"), location.host);
patch(byId("example"), `curl -d '{"message":"hello"}' ${new URL("v1/streams/logs", location.href)}`);
poll();
