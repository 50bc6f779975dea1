// Sections describe themselves with `h`, and `render` makes the document match. Elements are kept
// and changed in place, so focus, selection and scrolling last through a refresh. A string only
// ever becomes a text node or an attribute's value.

const SVG_TAGS = new Set(["svg", "path"]);
/** Controls, and the marks that would reorder the text around them. */
const STEERING = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const described = new WeakMap();

/**
 * `selector` is `tag.class.class`. Among `props`, `key` tells siblings apart, `on…` are handlers and
 * `vars` are CSS variables. Children that are null or false are left out.
 */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const names = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: names || null }, children };
}

export function render(parent, ...children) {
  const wanted = children.flat(Infinity).filter((it) => it != null && it !== false && it !== "");
  const spare = new Map();
  for (const node of parent.childNodes) {
    const kind = kindOf(described.get(node));
    if (!spare.has(kind)) spare.set(kind, []);
    spare.get(kind).push(node);
  }
  const nodes = wanted.map((it) => update(spare.get(kindOf(it))?.shift() ?? create(it), it));
  for (const node of [...spare.values()].flat()) node.remove();
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/** Asks for every section to be drawn again, after a change to what one of them remembers. */
export function redraw() {
  document.dispatchEvent(new Event("redraw"));
}

function kindOf(description) {
  return description?.tag ? `${description.tag} ${description.props.key ?? ""}` : "text";
}

function create({ tag }) {
  if (!tag) return document.createTextNode("");
  return SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
}

function update(node, description) {
  if (!description.tag) {
    const text = String(description).replace(STEERING, "\ufffd");
    if (node.data !== text) node.data = text;
    return node;
  }
  const before = described.get(node)?.props ?? {};
  for (const name of Object.keys({ ...before, ...description.props })) {
    const value = description.props[name];
    if (value !== before[name]) setProp(node, name, value);
  }
  described.set(node, description);
  render(node, description.children);
  return node;
}

function setProp(node, name, value) {
  if (name === "key") return;
  if (name.startsWith("on")) node[name] = value ?? null;
  else if (name === "vars") {
    for (const [own, it] of Object.entries(value ?? {})) node.style.setProperty(`--${own}`, it);
  } else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}
