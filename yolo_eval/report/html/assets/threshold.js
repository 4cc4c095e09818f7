// The figures at the slider's confidence, the curves, and the confidence that gives a wanted precision or recall.

const STEP_FIGURES = { precision: "Precision", recall: "Recall", f1: "F1" };
const STEP_COUNTS = { tp: "Hits (TP)", fp: "False alarms (FP)", fn: "Misses (FN)" };

function drawThreshold(state) {
  const { model, scope, step } = state;
  const steps = stepFigures(state);
  const figure =
    (format) =>
    ([key, title]) =>
      html("div", {}, html("dt", {}, title), html("dd", { id: key }, format(steps[step][key])));
  show("counts", Object.entries(STEP_FIGURES).map(figure(decimal)), Object.entries(STEP_COUNTS).map(figure(whole)));
  const rule =
    !model.located
      ? "An image with a less confident answer is a miss."
      : `A hit needs an IoU of ${model.iou}.`;
  const pooling =
    scope === ALL_CLASSES && model.located
      ? " These figures count all objects together; the headline's are interpolated, and averaged over classes."
      : "";
  const coarse = model.stepSize > 0.001 ? ` The slider moves in steps of ${model.stepSize}, to keep this file small.` : "";
  show("counts-note", rule + pooling + coarse);

  const lines = Object.entries(STEP_FIGURES).map(([key, name], index) => ({
    points: steps.map((each, at) => [model.confidences[at], each[key]]),
    paint: paintOf(index),
    name,
  }));
  const dots = lines.map((line) => ({ point: line.points[step], paint: line.paint }));
  show("confidence-chart", lineChart("Confidence", "Score", lines, { cursor: model.confidences[step], dots }));
  show("recall-chart", recallChart(state, steps));
  drawWanted(model, steps);
}

/** The precision envelope whose area is the AP50; where none is stored, the points of the slider's steps. */
function recallChart({ model, view, scope, step }, steps) {
  const curves = model.curves[view];
  const envelope = scope === ALL_CLASSES ? curves?.mean : curves?.classes[scope];
  if (!envelope) {
    const line = { points: steps.map((each) => [each.recall, each.precision]), paint: paintOf(0) };
    return lineChart("Recall", "Precision", [line], { dots: [{ point: line.points[step], paint: line.paint }] });
  }
  const faint = Object.values(curves.classes).map((curve, index, all) => ({
    points: evenly(curve),
    paint: "#c9d0d9",
    width: all.length > 20 ? 0.5 : 1,
    name: index ? "" : "each class",
  }));
  const name = scope === ALL_CLASSES ? "mean of classes" : shorten(model.names[scope], 30);
  const bold = { points: evenly(envelope), paint: paintOf(0), width: 2.5, name };
  return lineChart("Recall", "Precision at IoU 0.5", [...faint, bold]);
}

/** For a precision, the lowest confidence that reaches it keeps the most recall. For a recall, the highest is taken. */
function drawWanted(model, steps) {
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
    link(`Use confidence ${confidenceText(model, step)}`, () => update({ step })),
    ` for precision ${decimal(precision)} and recall ${decimal(recall)} on these images.`,
  );
}
