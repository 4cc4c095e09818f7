// The reader's choices, and redrawing when one changes.

const state = {
  model: null,
  view: null,
  step: 0,
  scope: ALL_CLASSES,
  kind: "errors",
  cell: null,
  cards: CARDS_AT_ONCE,
};

function showConfidence() {
  byId("confidence").value = confidenceText(state.model, state.step);
}

function update(changes) {
  Object.assign(state, { cards: CARDS_AT_ONCE }, changes);
  byId("slider").value = state.step;
  if (document.activeElement !== byId("confidence")) showConfidence();
  byId("scope").value = state.scope;
  for (const draw of [drawThreshold, drawGallery, drawClasses, drawMatrix]) draw(state);
}

function showExamples(changes) {
  update(changes);
  byId("examples").scrollIntoView();
}

function chooseModel(model) {
  const { views } = model;
  const view = views.includes(state.view) ? state.view : views[0];
  offer(
    "view",
    views.map((name) => [name, name]),
    view,
  );
  offer("scope", [[ALL_CLASSES, "all classes"], ...model.names.entries()], state.scope);
  byId("slider").max = model.confidences.length - 1;
  byId("confidence").step = model.stepSize;
  update({ model, view, step: model.start });
  drawSummary(state);
}

function start() {
  const { models, comparison } = DATA;
  const [first] = models;
  document.title = models.map((model) => model.name).join(" vs ") + (first.dataset ? ` on ${first.dataset}` : "");
  show("title", document.title);
  show(
    "subtitle",
    [
      counted(first.imageCount, "image"),
      counted(sum(first.labelCounts), "label"),
      counted(first.names.length, "class", "classes"),
    ].join(" · "),
  );
  if (comparison) drawComparison(models, comparison);
  offer(
    "model",
    models.map((model, index) => [index, model.name]),
    0,
  );
  offer(
    "kind",
    Object.entries(GALLERY_KINDS).map(([kind, { title }]) => [kind, title]),
    state.kind,
  );

  const on = (id, event, act) => byId(id).addEventListener(event, ({ target }) => act(target));
  on("model", "change", ({ value }) => chooseModel(models[value]));
  on("view", "change", ({ value }) => update({ view: value }));
  on("scope", "change", ({ value }) => update({ scope: Number(value), cell: null }));
  on("kind", "change", ({ value }) => update({ kind: value, cell: null }));
  on("slider", "input", ({ valueAsNumber }) => update({ step: valueAsNumber }));
  on("confidence", "input", ({ valueAsNumber }) => {
    if (valueAsNumber >= 0 && valueAsNumber <= 1) update({ step: nearestStep(state.model, valueAsNumber) });
  });
  on("confidence", "blur", showConfidence);
  for (const id of ["wanted-figure", "wanted-value"]) on(id, "input", () => drawThreshold(state));
  on("more", "click", () => drawGallery(Object.assign(state, { cards: state.cards + 2 * CARDS_AT_ONCE })));
  on("enlarged", "click", () => byId("enlarged").close());
  byId("controls").addEventListener("submit", (event) => event.preventDefault());
  chooseModel(first);
}

start();
