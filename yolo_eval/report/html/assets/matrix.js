// The confusion matrix and its largest errors. A click on either shows examples.

const MIX_UPS_LISTED = 15;
const MOST_NUMBERED_CLASSES = 30;

const matrixName = (model, index) => model.names[index] ?? model.backgroundName;

function describeCell(model, { predicted, actual }) {
  const [truth, answer] = [actual, predicted].map((index) => isolated(matrixName(model, index)));
  if (predicted === model.names.length) return `${truth} missed`;
  return predicted === actual ? `${truth} found` : `${truth} taken for ${answer}`;
}

function drawMatrix(state) {
  const { model } = state;
  const cells = matrixCells(state);
  const choose = (cell) => () => showExamples({ cell, scope: ALL_CLASSES });
  const errors = cells
    .filter((cell) => cell.predicted !== cell.actual)
    .sort((first, second) => second.count - first.count);
  show(
    "mix-ups",
    errors
      .slice(0, MIX_UPS_LISTED)
      .map((cell) => html("li", {}, link(`${describeCell(model, cell)}: ${whole(cell.count)}`, choose(cell)))),
  );
  show("matrix", matrixPicture(model, cells, choose));
  const pairing = !model.located ? "" : ` Boxes pair with labels of any class above an IoU of ${model.iou}.`;
  const shown = model.matrixClasses.length;
  const part =
    shown < model.names.length ? ` These are the ${shown} most confused of ${whole(model.names.length)} classes.` : "";
  show(
    "matrix-note",
    `At the slider's confidence, shaded by share of the true class.${pairing}${part} Click a cell for examples.`,
  );
}

function matrixPicture(model, cells, choose) {
  const shown = [...model.matrixClasses, model.names.length];
  const positions = new Map(shown.map((index, position) => [index, position]));
  const names = shown.map((index) => shorten(matrixName(model, index), 24));
  const size = Math.min(780 / shown.length, 64);
  const font = Math.min(size * 0.9, 13);
  const margin = 30 + Math.max(...names.map((name) => name.length)) * font * 0.58;
  const side = size * shown.length;
  const totals = new Array(model.names.length + 1).fill(0);
  for (const { actual, count } of cells) totals[actual] += count;

  const drawCell = (cell) => {
    const [x, y] = [positions.get(cell.actual) * size, positions.get(cell.predicted) * size];
    const share = cell.count / totals[cell.actual];
    const marks = { "data-predicted": cell.predicted, "data-actual": cell.actual, "data-count": cell.count };
    const fill = `hsl(214 72% ${91 - 66 * share}%)`;
    const place = {
      x: x + size / 2,
      y: y + size / 2,
      dy: "0.35em",
      "text-anchor": "middle",
      "font-size": Math.min(size / 2.8, 14),
    };
    return [
      svg(
        "rect",
        { class: "cell", x, y, width: size, height: size, fill, click: choose(cell), ...marks },
        svg("title", {}, `${describeCell(model, cell)}: ${whole(cell.count)} (${Math.round(100 * share)}%)`),
      ),
      shown.length > MOST_NUMBERED_CLASSES
        ? null
        : svg("text", { class: share > 0.5 ? "count light" : "count", ...place }, cell.count),
    ];
  };
  const rules = [...shown.keys(), shown.length].map(
    (position) => `M${position * size} 0V${side}M0 ${position * size}H${side}`,
  );
  const label = (text, transform, anchor, fontSize) =>
    svg("text", { transform, dy: "0.35em", "text-anchor": anchor, "font-size": fontSize }, text);
  return svg(
    "svg",
    {
      viewBox: `${-margin} -1 ${margin + side + 1} ${margin + side + 1}`,
      style: `max-width: ${(margin + side) * 1.1}px`,
    },
    cells.filter((cell) => positions.has(cell.predicted) && positions.has(cell.actual)).map(drawCell),
    svg("path", { d: rules.join(""), stroke: "#e1e5ea", "stroke-width": 0.6, "pointer-events": "none" }),
    names.map((name, position) => [
      label(name, `translate(-5 ${(position + 0.5) * size})`, "end", font),
      label(name, `translate(${(position + 0.5) * size} ${side + 5}) rotate(-90)`, "end", font),
    ]),
    label("Predicted", `translate(${8 - margin} ${side / 2}) rotate(-90)`, "middle", 14),
    label("True", `translate(${side / 2} ${side + margin - 9})`, "middle", 14),
  );
}
