// A viewer's setting as the page's address. It holds only what differs from the `first` setting.
function addressOf(viewer, setting, first) {
  const address = new URLSearchParams({ viewer });
  const differs = (key) => JSON.stringify(setting[key]) !== JSON.stringify(first[key]);
  if (setting.at !== undefined) address.set("at", setting.at);
  if (differs("beside")) address.set("beside", setting.beside);
  for (const [key, value] of setting.choices) if (value !== first.choices.get(key)) address.set(key, value);
  if (setting.search) address.set("search", setting.search);
  if (differs("sides")) for (const side of setting.sides) address.append("side", side);
  if (differs("shown")) for (const label of setting.shown.length ? setting.shown : [""]) address.append("show", label);
  if (!setting.maths) address.set("maths", "raw");
  if (setting.spot) address.set("spot", setting.spot.join("."));
  if (setting.steps.length) address.set("steps", setting.steps.join("."));
  return address;
}

// The setting that an address asks for. What it names and is not `offered` is listed as `lacking`.
function settingOf(address, first, offered) {
  const lacking = [];
  const numbers = (key) => address.get(key)?.split(".").map((part) => (/^\d+$/.test(part) ? Number(part) : undefined));

  function known(value, values) {
    if (value === null || value === undefined) return undefined;
    if (values.includes(value)) return value;
    lacking.push(value);
  }

  const choices = new Map([...first.choices].map(([key, value]) => [key, known(address.get(key), offered.choices.get(key)) ?? value]));
  let { sides } = first;
  for (const [n, side] of address.getAll("side").slice(0, sides.length).entries()) {
    if (known(side, offered.arms) !== undefined && !sides.slice(0, n).includes(side)) sides = placed(sides, n, side);
  }
  const at = known(address.get("at"), offered.entries);
  return {
    at,
    beside: known(address.get("beside"), ["", ...offered.entries]) ?? first.beside,
    choices,
    sides,
    shown: address.has("show") ? address.getAll("show") : [...first.shown, address.get("label")],
    search: address.get("search") ?? "",
    maths: address.get("maths") !== "raw",
    spot: at === undefined ? undefined : numbers("spot"),
    steps: at === undefined ? [] : (numbers("steps") ?? []),
    lacking,
  };
}

