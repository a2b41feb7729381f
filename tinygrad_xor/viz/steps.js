const find = (id) => document.getElementById(id);
const [picture, panel, slider] = ["picture", "panel", "slider"].map(find);
const steps = [...panel.children];
const links = JSON.parse(picture.dataset.links);
const opened = new Set(["v0"]); // the views whose steps Next and Back go through
let [now, zoom, isOverview] = [steps[0], 1, false];

const walk = () => steps.filter((step) => opened.has(step.dataset.view));
const edgesOf = (step) => step.dataset.edges.split(" ").filter(Boolean).map(find);
const outside = (view) => find(view.dataset.box)?.closest(".view");
const trail = (view) => (view ? [...trail(outside(view)), view] : []);

// The first step that has these data, in this pass if there is one.
function stepWith(key, value, pass = now.dataset.pass) {
  const found = steps.filter((step) => step.dataset[key] === value);
  return found.find((step) => step.dataset.pass === pass) ?? found[0];
}

function show(step) {
  if (!step) return;
  const view = find(step.dataset.view);
  find(now.dataset.view).hidden = true;
  view.hidden = false;
  now = step;
  trail(view).forEach((each) => opened.add(each.id));
  document.querySelectorAll(".now").forEach((part) => part.classList.remove("now"));
  [step, find(step.dataset.node), ...edgesOf(step)].forEach((part) => part.classList.add("now"));
  reveal(view);
  showPlace(view);
  panel.scrollTo(0, 0);
  fit();
}

// Hide the numbers that this step does not know yet.
function reveal(view) {
  const at = steps.indexOf(now);
  view.querySelectorAll(".edge").forEach((edge) => edge.classList.add("plain"));
  steps.forEach((step, index) => {
    if (step.dataset.view !== view.id) return;
    const [node, isLater, isForward] = [find(step.dataset.node), index > at, step.dataset.pass === "forward"];
    const numbers = node.querySelectorAll(`[id^=a_${node.id}${isForward ? "value" : "grad"}]`);
    numbers.forEach((cell) => cell.classList.toggle("unknown", isLater));
    const parts = isForward ? [node, ...edgesOf(step)] : edgesOf(step);
    parts.forEach((part) => part.classList.toggle(isForward ? "later" : "plain", isLater));
  });
}

function showPlace(view) {
  const [all, { pass }] = [walk(), now.dataset];
  const at = all.indexOf(now);
  [slider.max, slider.value] = [all.length - 1, at];
  find("back").disabled = at === 0;
  find("next").disabled = at === all.length - 1;
  find("count").textContent = `${pass} pass, step ${at + 1} of ${all.length}`;
  find("turn").textContent = pass === "forward" ? "Backward pass" : "Forward pass";
  const views = trail(view);
  const ways = views.slice(0, -1).flatMap((each, i) => {
    const button = Object.assign(document.createElement("button"), { textContent: each.dataset.title });
    button.onclick = () => close(views[i + 1]);
    return [button, " › "];
  });
  find("trail").replaceChildren(...ways, view.dataset.title);
}

function close(view) {
  if (!view.dataset.box) return;
  [...opened].filter((id) => trail(find(id)).includes(view)).forEach((id) => opened.delete(id));
  show(stepWith("node", view.dataset.box));
}

// Fit the picture if its numbers can then be read, and keep the step's node in the middle.
function fit() {
  const svg = find(now.dataset.view).firstElementChild;
  const { width, height } = svg.viewBox.baseVal;
  const room = Math.min(picture.offsetWidth / width, picture.offsetHeight / height) * 0.98;
  const unit = parseFloat(getComputedStyle(document.documentElement).fontSize) / 10;
  const readable = Math.max(0.8 * unit, Math.min(1.2 * unit, room));
  const scale = isOverview ? Math.min(room, readable) : readable * zoom;
  [svg.style.width, svg.style.height] = [width * scale + "px", height * scale + "px"];
  find("overview").setAttribute("aria-pressed", isOverview);
  // Not scrollIntoView, which would scroll a notebook round this page too.
  const [inner, outer] = [find(now.dataset.node), picture].map((x) => x.getBoundingClientRect());
  picture.scrollBy(
    (inner.left + inner.right - outer.left - outer.right) / 2,
    (inner.top + inner.bottom - outer.top - outer.bottom) / 2,
  );
}

function zoomBy(factor) {
  [zoom, isOverview] = [Math.max(0.1, Math.min(5, zoom * factor)), false];
  fit();
}

const move = (by) => show(walk()[walk().indexOf(now) + by]);
const open = () => show(now.dataset.opens && stepWith("view", now.dataset.opens));
const actions = {
  back: () => move(-1),
  next: () => move(1),
  turn: () => show(walk().find((step) => step.dataset.pass !== now.dataset.pass)),
  smaller: () => zoomBy(0.8),
  larger: () => zoomBy(1.25),
  overview: () => fit((isOverview = !isOverview)),
};
Object.entries(actions).forEach(([id, action]) => (find(id).onclick = action));
slider.oninput = () => show(walk()[slider.value]);
panel.onclick = (event) => event.target.matches(".open") && open();
find("names").onchange = ({ target }) => {
  show(stepWith("node", target.value, "backward"));
  target.value = "";
  target.blur();
};
picture.onclick = ({ target }) => {
  const node = target.closest(".node");
  const link = links[target.closest("[id*=row]")?.id] ?? links[node?.id];
  if (node?.id === now.dataset.node && !link) open();
  else if (node) show(stepWith("node", link ?? node.id));
};

// A presenter's remote sends Page Up and Page Down.
const keys = {
  ArrowLeft: actions.back, PageUp: actions.back, ArrowRight: actions.next, PageDown: actions.next,
  Home: () => show(walk()[0]), End: () => show(walk().at(-1)), "-": actions.smaller, "+": actions.larger,
  o: open, Escape: () => close(find(now.dataset.view)),
};
document.onkeydown = (event) => {
  const isOurs = !(event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select"));
  if (isOurs && keys[event.key]) {
    event.preventDefault();
    keys[event.key]();
  }
};
new ResizeObserver(fit).observe(picture);
show(now);
