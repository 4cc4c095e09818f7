// Several models side by side, each against the first.

function change(value, isClear) {
  return html("span", { class: isClear ? (value > 0 ? "better" : "worse") : undefined }, signed(value));
}

function figuresTable(models, differences) {
  const columns = [{ title: "Figure", text: true, value: ([, title]) => title }];
  models.forEach((model, index) => {
    columns.push({ title: model.name, value: ([key]) => model.intervals[key]?.value });
    if (index === 0) return;
    const cell = (value, [key]) => {
      if (!hasValue(value)) return "n/a";
      const { low, high } = differences[index][key];
      return [
        change(value, low > 0 || high < 0),
        html("span", { class: "muted" }, ` (${signed(low)} to ${signed(high)})`),
      ];
    };
    columns.push({ title: changeTitle(models, index), value: ([key]) => differences[index][key]?.value, cell });
  });
  return sortableTable(columns, headlineFigures(models[0]));
}

const changeTitle = (models, index) => (models.length > 2 ? `Change ${index}` : "Change");

function classChangeTable(models, key) {
  const scores = models.map((model) => new Map(model.classes.map((row) => [row.class, row[key]])));
  const columns = [
    { title: "Class", text: true, value: (row) => models[0].names[row.class] },
    { title: "Labels", value: (row) => models[0].labelCounts[row.class], cell: whole },
  ];
  models.forEach((model, index) => {
    const score = (row) => scores[index].get(row.class) ?? NaN;
    columns.push({ title: model.name, value: score });
    if (index > 0)
      columns.push({ title: changeTitle(models, index), value: (row) => score(row) - row[key], cell: signed });
  });
  return sortableTable(columns, models[0].classes, { title: changeTitle(models, 1) });
}

function summaryTable({ title, header, rows, note }) {
  const cell = (value) =>
    typeof value === "string" ? value : Number.isInteger(value) ? whole(value) : decimal(value, 4);
  const columns = header.map((heading, index) => ({
    title: heading,
    text: index === 0,
    value: (row) => row[index],
    cell,
  }));
  return html(
    "section",
    {},
    html("h2", {}, title),
    html("div", { class: "scroll" }, sortableTable(columns, rows)),
    html("p", { class: "muted" }, note),
  );
}

function drawComparison(models, { differences, findings, tables }) {
  const isClassifier = !models[0].located;
  const curves = models.map((model, index) => ({
    points: evenly(model.curves.boxes?.mean ?? []),
    paint: paintOf(index),
    name: model.name,
  }));
  show(
    "comparison",
    html(
      "section",
      {},
      html("h2", {}, "Side by side"),
      html("div", { class: "scroll" }, figuresTable(models, differences)),
      html(
        "p",
        { class: "muted" },
        "Each change has its paired 95% interval, and is coloured where that excludes zero.",
      ),
      findings.length
        ? [
            html("h3", {}, "Findings"),
            html(
              "ul",
              {},
              findings.map((finding) => html("li", {}, finding)),
            ),
          ]
        : null,
    ),
    html(
      "section",
      {},
      html("h2", {}, isClassifier ? "Top-1 by class" : "Box AP50-95 by class"),
      html(
        "div",
        { class: "beside" },
        html("div", { class: "scroll" }, classChangeTable(models, isClassifier ? "top1" : "ap50_95")),
        isClassifier ? null : html("figure", {}, lineChart("Recall", "Precision at IoU 0.5", curves)),
      ),
    ),
    tables.map(summaryTable),
  );
}
