// Everything on the page is built here, from elements and text. No string is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter(Boolean);

// h makes an element from "tag.class.class". Children that are empty or false are left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...present(classes));
  element.append(...present(children));
  return element;
}

export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// patch gives parent these children by changing only what differs, so that focus, scrolling and
// selected text outlast an update. Listeners are not carried over: put them on parent.
export function patch(parent, ...children) {
  const wanted = h("div", children);
  reconcile(parent, [...wanted.childNodes]);
}

function reconcile(parent, wanted) {
  wanted.forEach((next, i) => {
    const node = parent.childNodes[i];
    if (!node) {
      parent.append(next);
    } else if (node.nodeName !== next.nodeName) {
      node.replaceWith(next);
    } else if (node.isEqualNode(next)) {
      return;
    } else if (node instanceof Text) {
      node.data = next.data;
    } else {
      for (const name of node.getAttributeNames()) if (!next.hasAttribute(name)) node.removeAttribute(name);
      for (const { name, value } of next.attributes) node.setAttribute(name, value);
      reconcile(node, [...next.childNodes]);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}
