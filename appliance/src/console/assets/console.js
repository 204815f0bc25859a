// Submits forms to the JSON API, refreshes the live regions of the page, and stores the theme.
"use strict";

const HTTP_UNAUTHORIZED = 401;
const HTTP_CONFLICT = 409;
const HTTP_SERVER_ERROR = 500;
const FETCH_TIMEOUT_MS = 10_000;
const SUBMIT_TIMEOUT_MS = 60_000;
const DAY_MS = 86_400_000;
// A text selection, an open form or a focused field blocks the refresh of its region for this long after the last
// input.
const INTERACTION_TIMEOUT_MS = 30_000;
const SCROLL_AREAS = ".scroll, .baseline, .long-text";
const IDENTIFYING_FIELDS = "[type=hidden]:not([name=revisions], [name=digest], [name=current])";
// The fields whose values survive a reload. A password is not among them.
const DRAFT_FIELDS = "select, textarea, input:is(:not([type]), [type=text], [type=datetime-local], [type=checkbox])";

const root = document.documentElement;
root.dataset.theme = localStorage.theme ?? "";

// Converts the value of a datetime-local field in `timeZone` to RFC 3339. A time that occurs twice means the first. An
// invalid value is returned unchanged, for the API to reject.
function toUtcTime(localTime, timeZone) {
  const clockMs = Date.parse(`${localTime}Z`);
  if (Number.isNaN(clockMs)) return localTime;
  const format = new Intl.DateTimeFormat("en", { timeZone, timeZoneName: "longOffset" });
  const getOffsetMs = (timeMs) => {
    const offset = format.format(timeMs).match(/[+-]\d\d:\d\d/)?.[0] ?? "Z";
    return -Date.parse(`1970-01-01T00:00${offset}`);
  };
  const offsets = [clockMs - DAY_MS, clockMs + DAY_MS].map(getOffsetMs);
  const offsetMs = offsets.find((candidate) => getOffsetMs(clockMs - candidate) === candidate) ?? offsets[0];
  return new Date(clockMs - offsetMs).toISOString();
}

// Returns the fields of `form` as one object. `data-key` makes a field a number under that key, `data-list` makes it a
// list, and `data-zone` is the time zone of a date.
function buildRequestBody(form) {
  const body = {};
  for (const field of form.querySelectorAll("[name]")) {
    if (field.dataset.key !== undefined) {
      (body[field.name] ??= {})[field.dataset.key] = Number(field.value);
    } else if (field.dataset.list === undefined) {
      body[field.name] = field.dataset.zone ? toUtcTime(field.value, field.dataset.zone) : field.value;
    } else {
      const values = field.dataset.list === "words" ? field.value.split(/[\s,;]+/).filter(Boolean) : [field.value];
      (body[field.name] ??= []).push(...(field.type === "checkbox" && !field.checked ? [] : values));
    }
  }
  return body;
}

// Returns the URL in the `next` parameter if it has this origin, which prevents an open redirect, and "/" otherwise.
function getLoginRedirectUrl() {
  const next = new URL(new URLSearchParams(location.search).get("next") ?? "/", location.href);
  return next.origin === location.origin ? next.href : "/";
}

// Identifies a form in any rendering of the page, by its route and its hidden fields, except those that name the
// state which the user saw.
function getFormKey(form) {
  const hiddenValues = [...form.querySelectorAll(IDENTIFYING_FIELDS)].map((field) => field.value);
  // A field named "action" shadows the form's property of that name.
  return JSON.stringify([form.getAttribute("action"), ...hiddenValues]);
}

// Returns the key of the draft of `form` in the tab's session storage. A draft belongs to one user and one page.
function getDraftKey(form) {
  return JSON.stringify([document.querySelector(".user")?.textContent, location.pathname, getFormKey(form)]);
}

// A checkbox is identified by its value, because several have one name. A date's value is valid only in its zone.
function getFieldKey(field) {
  return `${field.name} ${field.type === "checkbox" ? field.value : (field.dataset.zone ?? "")}`;
}

function getStateProperty(field) {
  return field.type === "checkbox" ? "checked" : "value";
}

function saveDraft(form) {
  const fields = [...form.querySelectorAll(DRAFT_FIELDS)];
  const draft = Object.fromEntries(fields.map((field) => [getFieldKey(field), field[getStateProperty(field)]]));
  sessionStorage.setItem(getDraftKey(form), JSON.stringify(draft));
}

// Fills `form` with what the user had entered before the page was reloaded, if anything, and opens it.
function restoreDraft(form) {
  const draft = JSON.parse(sessionStorage.getItem(getDraftKey(form)));
  if (!draft) return;
  for (const field of form.querySelectorAll(DRAFT_FIELDS)) {
    const value = draft[getFieldKey(field)];
    if (value !== undefined) field[getStateProperty(field)] = value;
  }
  form.dataset.started = "";
  form.closest("details")?.toggleAttribute("open", true);
}

// Replaces the API's field names in `message` with the labels that `form` shows.
function replaceFieldNames(message, form) {
  return message.replace(/`(\w+)`/g, (quotedName, name) => {
    const label = form.querySelector(`[name="${name}"]:not([type=checkbox])`)?.closest("label");
    return label ? `“${label.firstChild.textContent.trim()}”` : quotedName;
  });
}

// Returns the URL, the media type and the body that submit `form`. A file is the whole body, and the other fields then go
// into the URL.
function encodeForm(form) {
  const route = form.getAttribute("action");
  const fields = buildRequestBody(form);
  const file = form.querySelector("[type=file]")?.files[0];
  if (file) return { url: `${route}?${new URLSearchParams(fields)}`, type: "application/octet-stream", body: file };
  return { url: route, type: "application/json", body: JSON.stringify(fields) };
}

// Posts `form` and reloads the page. If that fails, it throws an error with a message for the user, whose
// `cause` is the HTTP status if there is one.
async function submitForm(form) {
  const route = form.getAttribute("action");
  const isLogin = route.endsWith("/login");
  const csrfToken = document.querySelector("meta[name=page-token]")?.content ?? "";
  const { url, type, body } = encodeForm(form);
  const response = await fetch(url, {
    method: "POST",
    headers: { "Content-Type": type, "X-Page-Token": csrfToken },
    body,
    signal: AbortSignal.timeout(SUBMIT_TIMEOUT_MS),
  }).catch(() => null);
  const isLoggedOut = response?.status === HTTP_UNAUTHORIZED && !isLogin;
  if (route.endsWith("/logout") && (response?.ok || isLoggedOut)) {
    sessionStorage.clear();
  } else if (isLoggedOut) {
    throw new Error("your session has ended, and nothing was changed", { cause: response.status });
  } else if (!response?.ok) {
    // A proxy's error page is not JSON.
    const message = (await response?.json().catch(() => null))?.error;
    if (message) throw new Error(replaceFieldNames(message, form), { cause: response.status });
    throw new Error("the console did not respond. Check that it is running and reachable, and try again.");
  }
  sessionStorage.removeItem(getDraftKey(form));
  if (isLogin) location.assign(getLoginRedirectUrl());
  else location.reload();
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  const button = form.querySelector("button");
  form.querySelector(".error")?.remove();
  form.dataset.started = "";
  button.disabled = true;
  try {
    await submitForm(form);
  } catch (error) {
    const errorMessage = document.createElement("p");
    Object.assign(errorMessage, { className: "error", role: "alert", textContent: error.message });
    // The form keeps the revisions that were rejected until the operator loads the current ones.
    const isLoggedOut = error.cause === HTTP_UNAUTHORIZED && !form.closest(".login");
    if (error.cause === HTTP_CONFLICT || isLoggedOut) {
      const textContent = isLoggedOut ? "Log in again" : "Reload the page";
      errorMessage.append(". ", Object.assign(document.createElement("a"), { href: "", textContent }));
    }
    button.before(errorMessage);
    button.disabled = false;
  }
});

document.addEventListener("input", ({ target: { form } }) => {
  form?.toggleAttribute("data-started", true);
  if (form?.method === "post" && !form.closest(".login")) saveDraft(form);
});

document.addEventListener("change", ({ target }) => {
  if (target.matches(".filters select")) target.form.requestSubmit();
});

document.addEventListener("click", ({ target }) => {
  if (target.id !== "theme") return;
  const currentTheme = root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = currentTheme === "dark" ? "light" : "dark";
  localStorage.theme = root.dataset.theme;
});

let lastInteractionTime = 0;
for (const eventName of ["pointerdown", "keydown"]) {
  document.addEventListener(eventName, () => (lastInteractionTime = Date.now()));
}

// Replaces `region` with `newRegion`, keeping its scroll offsets, its focus and the forms that the user has started.
// Returns true if it is now up to date.
function replaceRegion(region, newRegion) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && region.contains(selection.anchorNode);
  // The timeout keeps a forgotten selection or open form from freezing a wall display.
  const isUserActive = Date.now() - lastInteractionTime < INTERACTION_TIMEOUT_MS;
  const isInUse = isUserActive && (isSelected || region.querySelector("details[open], :is(input, select):focus"));
  if (newRegion?.isEqualNode(region)) return true;
  if (!newRegion || isInUse) return false;
  const newForms = new Map([...newRegion.querySelectorAll("form")].map((form) => [getFormKey(form), form]));
  const startedForms = [...region.querySelectorAll("form[data-started]")];
  const focusedElement = region.contains(document.activeElement) ? document.activeElement : null;
  const focusedHref = focusedElement?.getAttribute("href");
  const scrollOffsets = [...region.querySelectorAll(SCROLL_AREAS)].map((area) => [area.scrollLeft, area.scrollTop]);
  // A started form that the new region lacks is dropped, because its subject is gone or has changed.
  for (const form of startedForms) {
    const isOpen = form.closest("details")?.open;
    const newForm = newForms.get(getFormKey(form));
    newForm?.closest("details")?.toggleAttribute("open", isOpen);
    newForm?.replaceWith(form);
  }
  region.replaceWith(newRegion);
  newRegion.querySelectorAll(SCROLL_AREAS).forEach((area, index) => area.scrollTo(...(scrollOffsets[index] ?? [0, 0])));
  const newFocus = focusedHref ? newRegion.querySelector(`[href="${CSS.escape(focusedHref)}"]`) : focusedElement;
  newFocus?.focus({ preventScroll: true });
  return true;
}

// The forms in #decision name the revisions that the operator saw. They advance only with everything else on the page,
// and not at all once a form has been opened, edited or submitted.
function refreshRegions(newDocument) {
  const refreshRegion = (region) => replaceRegion(region, newDocument.getElementById(region.id));
  const isPageCurrent = [...document.querySelectorAll(".live:not(#decision)")].map(refreshRegion).every(Boolean);
  const decision = document.getElementById("decision");
  if (decision && isPageCurrent && !decision.querySelector("details[open], [data-started]")) refreshRegion(decision);
}

// Refreshes the page every `intervalSeconds`. If a request fails, the page is marked as stale, so that it does not keep
// showing a healthy sensor.
async function refreshPage(intervalSeconds) {
  let isStale = false;
  try {
    if (!document.hidden) {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
      if (response.redirected) return location.reload();
      isStale = response.status >= HTTP_SERVER_ERROR;
      refreshRegions(new DOMParser().parseFromString(await response.text(), "text/html"));
    }
  } catch {
    isStale = true;
  }
  root.classList.toggle("stale", isStale);
  document.getElementById("stale").hidden = !isStale;
  setTimeout(refreshPage, intervalSeconds * 1000, intervalSeconds);
}

document.addEventListener("DOMContentLoaded", () => {
  document.querySelectorAll("main form[method=post]").forEach(restoreDraft);
  const intervalSeconds = document.querySelector("main").dataset.refreshSeconds;
  if (intervalSeconds) setTimeout(refreshPage, intervalSeconds * 1000, intervalSeconds);
});

// The server renders times in the zone that this cookie names. The browser's own zone is moved to the top of the list.
document.addEventListener("DOMContentLoaded", () => {
  const selector = document.getElementById("time-zone");
  if (!selector) return;
  const browserZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const browserOption = [...selector.options].find((option) => option.value === browserZone && !option.selected);
  if (browserOption) selector.options[0].after(browserOption);
  selector.addEventListener("change", () => {
    document.cookie = `gridtap-time-zone=${selector.value}; path=/; max-age=${400 * 86_400}; samesite=lax`;
    location.reload();
  });
});
