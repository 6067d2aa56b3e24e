// The list of entries. It holds those near the current one, and its ends lead to the rest.
const LISTED = 200; // A list of thousands would be slow to build and no use to scroll.

// Each option gets the `place` among the matches that it leads to.
function fillList(select, matching, current) {
  const place = matching.indexOf(current);
  if (place < 0 && current) return select.replaceChildren(new Option(current.id, current.id));
  const first = Math.max(0, place - (place % LISTED));
  const after = Math.min(first + LISTED, matching.length);
  const option = (text, value, to) => Object.assign(new Option(text, value, false, to === place), { place: to });
  const options = matching.slice(first, after).map(({ id }, n) => option(id, id, first + n));
  if (first) options.unshift(option(`… ${counted(first)} earlier`, "", first - 1));
  if (after < matching.length) options.push(option(`… ${counted(matching.length - after)} more`, "", after));
  select.replaceChildren(...options);
}

