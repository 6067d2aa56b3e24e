// Building the page. Strings only ever become text nodes, so a model's text stays text.

export const $ = (id) => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const button = (text, title, onclick) => el("button", { type: "button", title, onclick }, text);

// Shows a message as "busy", "fault", "warning" or "quiet". With no message, it clears the place.
export function say(node, message = "", kind = "") {
  node.textContent = message;
  node.className = kind;
}

// A button that looks like a link.
export const link = (text, title, onclick) => Object.assign(button(text, title, onclick), { className: "link" });

export const figure = (value) => String(Number(value.toPrecision(3)));

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// A token with its white space made visible.
export const chip = (text, title = "") =>
  el("span", { className: "chip", title }, text.replaceAll("\n", "↵").replaceAll(" ", "␣") || "part of a character");

// `share` runs from -1 to 1.
export function tint(node, share) {
  node.style.backgroundColor = `rgb(var(${share < 0 ? "--low" : "--high"}) / ${(0.7 * Math.abs(share)).toFixed(3)})`;
}

export function filled(node, share) {
  node.style.setProperty("--share", `${Math.round(100 * Math.min(1, Math.max(0, share)))}%`);
  return node;
}

// Makes a function that starts a request and calls off the one before, so that no late answer lands.
export function latestOnly() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}
