"use strict";
// Text from models and files only ever goes into text nodes.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children) if (child) made.append(child);
  return made;
}

const distinct = (values) => [...new Set(values)];
const counted = (number) => number.toLocaleString("en");
const rounded = (value) => String(Number(value.toPrecision(3)));
// A formula or a judge may be called "constructor", which every object inherits.
const lookUp = (object, key) => (object && Object.hasOwn(object, key) ? object[key] : undefined);

