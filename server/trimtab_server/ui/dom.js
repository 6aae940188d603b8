// Views describe elements with `h`, and `render` makes the document match. Elements are changed in
// place, so focus, selection and transitions outlast an update. A string only ever becomes text.

const SVG_TAGS = new Set(["svg", "path"]);

const drawn = new WeakMap(); // DOM node -> the description that it last matched

/** `h("a.chip", { href }, "text")`. Props are optional; null, false and "" children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = children[0]?.constructor === Object ? children.shift() : {};
  const className = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new View(tag || "div", { ...props, class: className }, described(children));
}

class View {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

function described(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof View ? child : String(child)));
}

export function render(parent, ...children) {
  patchChildren(parent, described(children));
}

/** `view`, but with its last result reused for the same arguments. `render` skips such a result. */
export function remembered(view) {
  let last = null;
  return (...args) => {
    if (!last || args.some((arg, i) => arg !== last.args[i]))
      last = { args, result: view(...args) };
    return last.result;
  };
}

/** A node is reused only for a description of the same kind: by `key`, or else by tag and class. */
function kindOf(view) {
  return view instanceof View ? `${view.tag} ${view.props.key ?? view.props.class}` : "";
}

function patchChildren(parent, views) {
  const spare = Map.groupBy(
    parent.childNodes,
    (node) => drawn.has(node) && kindOf(drawn.get(node)),
  );
  const nodes = views.map((view) => patch(spare.get(kindOf(view))?.shift() ?? create(view), view));
  for (const unused of [...spare.values()].flat()) unused.remove();
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function create(view) {
  if (!(view instanceof View)) return document.createTextNode("");
  return SVG_TAGS.has(view.tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", view.tag)
    : document.createElement(view.tag);
}

function patch(node, view) {
  const before = drawn.get(node);
  if (view === before) return node;
  drawn.set(node, view);
  if (!(view instanceof View)) {
    node.data = view;
    return node;
  }
  const old = before?.props ?? {};
  // A view with `own` leaves its children to whoever it hands the element to.
  if (view.props.own) view.props.own(node);
  else if (view.children.length || node.firstChild) patchChildren(node, view.children);
  for (const name in { ...old, ...view.props }) {
    if (view.props[name] !== old[name]) setProp(node, name, view.props[name], old[name]);
  }
  return node;
}

function setProp(node, name, value, old) {
  if (name === "key" || name === "own") return;
  if (name === "vars") {
    // The content security policy forbids style attributes, but not the style object.
    for (const key in { ...old, ...value }) {
      if (value?.[key] !== old?.[key]) node.style.setProperty(`--${key}`, value?.[key] ?? "");
    }
  } else if (name.startsWith("on") || name === "value") node[name] = value ?? null;
  else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}
