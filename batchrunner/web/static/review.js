// Correcting an answer, and guarding against a verdict on one that nobody has read.

const ARMING_MS = 600;
const byId = (id) => document.getElementById(id);
const { address, draft, stamp, unsaved, typedAt, takenBack } = byId("verdict").dataset;
const form = byId("correction");
const text = form.elements.text;

// What was typed, and the stamp of the job as it then stood. Of several, the freshest wins.
const kept = (unsaved !== undefined && { text: unsaved, stamp: typedAt }) ||
  JSON.parse(sessionStorage.getItem(draft)) || { text: takenBack ?? text.defaultValue, stamp };

// `/review` shows whichever answer is first; Back and reload must return to this one.
const askedToCorrect = location.hash === "#correcting";
history.replaceState(null, "", address);

// A run of presses keeps the verdicts off until it stops.
const unarmed = document.querySelectorAll("[data-unarmed]");
let arming;
function armSoon() {
  clearTimeout(arming);
  for (const button of unarmed) button.disabled = true;
  arming = setTimeout(() => {
    for (const button of unarmed) {
      button.disabled = false;
      delete button.dataset.unarmed;
    }
  }, ARMING_MS);
}

function showEditor(on) {
  form.hidden = !on;
  byId("verdicts").hidden = on;
  byId("answer").hidden = on && kept.stamp === stamp; // one that has changed stays beside the text
}

function correct() {
  showEditor(true);
  text.focus({ preventScroll: true });
  text.setSelectionRange(text.value.length, text.value.length);
  text.scrollTop = text.scrollHeight;
  form.scrollIntoView({ block: "nearest" });
}

function showOriginal() {
  showEditor(false);
  byId("correct")?.focus();
}

function keepDraft() {
  const changed = text.value !== text.defaultValue;
  byId("revert").hidden = !changed;
  if (changed) return sessionStorage.setItem(draft, JSON.stringify({ ...kept, text: text.value }));
  sessionStorage.removeItem(draft);
  kept.stamp = stamp;
}

function onKey(event) {
  const { key, target, ctrlKey, metaKey, altKey, isComposing } = event;
  if (target !== text && ["a", "d", "r"].includes(key) && unarmed[0]?.disabled) armSoon();
  if (form.hidden || isComposing) return;
  if (key === "Escape") {
    showOriginal();
  } else if (key === "Enter" && (ctrlKey || metaKey)) {
    event.preventDefault();
    form.querySelector(".primary")?.click();
  } else if (key === "c" && target !== text && !ctrlKey && !metaKey && !altKey) {
    event.preventDefault();
    correct();
  }
}

armSoon();
byId("correct")?.addEventListener("click", correct);
byId("keep").addEventListener("click", showOriginal);
form.addEventListener("reset", () => {
  text.value = text.defaultValue;
  byId("problem").hidden = true;
  keepDraft();
  showOriginal();
});
for (const button of document.querySelectorAll(".reuse")) {
  button.addEventListener("click", () => {
    correct();
    text.select();
    // Unlike setting the value, this lets Ctrl+Z bring back what was typed.
    document.execCommand("insertText", false, button.previousElementSibling.textContent);
  });
}
text.addEventListener("input", () => {
  byId("overrule")?.remove(); // a new text must meet the check again
  form.scrollIntoView({ block: "nearest" });
  keepDraft();
});
document.addEventListener("keydown", onKey);

// Shown but not focused, or the next `j` of a person who is skipping would land in it.
text.value = kept.text;
keepDraft();
showEditor(text.value !== text.defaultValue);
if (kept.stamp !== stamp) byId("problem").hidden = false;
if (unsaved !== undefined || askedToCorrect) correct();
else if (!byId("verdict").closest("#turn-1")) byId("verdict").scrollIntoView({ block: "center" });
