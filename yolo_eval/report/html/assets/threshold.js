// The figures at the slider's confidence, the curves, and the confidence that gives a wanted precision or recall.

const STEP_FIGURES = { precision: "Precision", recall: "Recall", f1: "F1" };
const STEP_COUNTS = { tp: "Hits (TP)", fp: "False alarms (FP)", fn: "Misses (FN)" };
const MOST_FAINT_CURVES = 100;

function drawThreshold(state) {
  const { model, scope, step } = state;
  const steps = stepFigures(state);
  const figure =
    (format) =>
    ([key, title]) =>
      html("div", {}, html("dt", {}, title), html("dd", { id: key }, format(steps[step][key])));
  show("counts", Object.entries(STEP_FIGURES).map(figure(decimal)), Object.entries(STEP_COUNTS).map(figure(whole)));
  const rule =
    model.kind === "classify"
      ? "An image with a less confident answer is a miss."
      : `A hit needs an IoU of ${model.iou}.`;
  const pooling =
    scope === ALL_CLASSES && model.kind !== "classify"
      ? " These figures pool all objects; the headline's are means over classes."
      : "";
  show("counts-note", rule + pooling);

  const lines = Object.entries(STEP_FIGURES).map(([key, name], index) => ({
    points: evenly(steps.map((each) => each[key])),
    paint: paintOf(index),
    name,
  }));
  const dots = lines.map((line) => ({ point: line.points[step], paint: line.paint }));
  show("confidence-chart", lineChart("Confidence", "Score", lines, { cursor: confidenceOf(step), dots }));
  show("recall-chart", recallChart(state, steps));
  drawWanted(steps);
}

function recallChart({ model, view, scope, step }, steps) {
  const curves = model.views[view].curves;
  if (!curves) {
    const line = { points: steps.map((each) => [each.recall, each.precision]), paint: paintOf(0) };
    return lineChart("Recall", "Precision", [line], { dots: [{ point: line.points[step], paint: line.paint }] });
  }
  const each = Object.values(curves);
  const faint =
    each.length > MOST_FAINT_CURVES
      ? []
      : each.map((curve, index) => ({
          points: evenly(curve),
          paint: "#c9d0d9",
          width: each.length > 20 ? 0.5 : 1,
          name: index ? "" : "each class",
        }));
  const bold =
    scope === ALL_CLASSES
      ? { points: meanCurve(curves), name: "mean of classes" }
      : { points: evenly(curves[scope] ?? []), name: shorten(model.names[scope], 30) };
  return lineChart("Recall", "Precision at IoU 0.5", [...faint, { ...bold, paint: paintOf(0), width: 2.5 }]);
}

/** For a precision, the lowest confidence that reaches it keeps the most recall. For a recall, the highest is taken. */
function drawWanted(steps) {
  const key = byId("wanted-figure").value;
  const wanted = byId("wanted-value").valueAsNumber;
  const reaches = steps.map((each) => each[key] >= wanted);
  const step = key === "precision" ? reaches.indexOf(true) : reaches.lastIndexOf(true);
  if (step < 0) {
    const values = steps.map((each) => each[key]).filter(hasValue);
    show(
      "wanted-answer",
      `No confidence gives that${values.length ? `; the best ${key} is ${decimal(Math.max(...values))}` : ""}.`,
    );
    return;
  }
  const { precision, recall } = steps[step];
  show(
    "wanted-answer",
    link(`Use confidence ${decimal(confidenceOf(step))}`, () => update({ step })),
    ` for precision ${decimal(precision)} and recall ${decimal(recall)} on these images.`,
  );
}
