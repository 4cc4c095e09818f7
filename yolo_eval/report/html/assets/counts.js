// Counts at any step of the slider. They come as changes: [keys, levels, amounts], each applying below its level.

const ALL_CLASSES = -1;

/** A step's confidence, with more than three decimals only where --at-conf had them. */
function confidenceText(model, step) {
  const confidence = model.confidences[step];
  return Number(decimal(confidence)) === confidence ? decimal(confidence) : String(confidence);
}

function nearestStep(model, confidence) {
  const distances = model.confidences.map((each) => Math.abs(each - confidence));
  return distances.indexOf(Math.min(...distances));
}

function countsAt([keys, levels, amounts], step) {
  const counts = new Map();
  keys.forEach((key, index) => {
    if (levels[index] > step) counts.set(key, (counts.get(key) ?? 0) + amounts[index]);
  });
  return counts;
}

/** Precision without detections, and recall without labels, are NaN. */
function figuresOf(tp, fp, labels) {
  return { tp, fp, fn: labels - tp, precision: tp / (tp + fp), recall: tp / labels, f1: (2 * tp) / (tp + fp + labels) };
}

/** Each class's figures at one step. */
function classFigures({ model, view, step }) {
  const counts = countsAt(model.changes[view], step);
  return model.labelCounts.map((labels, index) =>
    figuresOf(counts.get(2 * index) ?? 0, counts.get(2 * index + 1) ?? 0, labels),
  );
}

/** Each step's figures for one class, or for all pooled. */
function stepFigures({ model, view, scope }) {
  const [keys, levels, amounts] = model.changes[view];
  const totals = [model.confidences.map(() => 0), model.confidences.map(() => 0)];
  keys.forEach((key, index) => {
    if (levels[index] > 0 && (scope === ALL_CLASSES || key >> 1 === scope))
      totals[key & 1][levels[index] - 1] += amounts[index];
  });
  for (const total of totals) for (let step = total.length - 2; step >= 0; step--) total[step] += total[step + 1];
  const labels = scope === ALL_CLASSES ? sum(model.labelCounts) : model.labelCounts[scope];
  return totals[0].map((tp, step) => figuresOf(tp, totals[1][step], labels));
}

/** The confusion matrix's cells that are not empty, as {predicted, actual, count}. Background is the last index. */
function matrixCells({ model, step }) {
  const background = model.names.length;
  const missed = [...model.labelCounts, 0];
  const cells = [];
  for (const [key, count] of countsAt(model.changes.matrix, step)) {
    const cell = { predicted: Math.floor(key / (background + 1)), actual: key % (background + 1), count };
    missed[cell.actual] -= count;
    cells.push(cell);
  }
  missed.forEach((count, actual) => cells.push({ predicted: background, actual, count }));
  return cells.filter((cell) => cell.count > 0);
}
