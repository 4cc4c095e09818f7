// Line charts on the unit square.

const PAINTS = ["#1252b3", "#e6553a", "#2ca02c", "#9457c9", "#c98a00", "#17b0c4", "#e361b4", "#8c564b"];
const paintOf = (index) => PAINTS[index % PAINTS.length];
const evenly = (values) => values.map((value, index) => [index / (values.length - 1), value]);

/** A line is {points, paint, width, name}; only named ones are in the legend. `cursor` is an x, `dots` are {point, paint}. */
function lineChart(xLabel, yLabel, lines, { cursor, dots = [] } = {}) {
  const [left, top, width, height] = [46, 8, 330, 236];
  const x = (value) => (left + value * width).toFixed(1);
  const y = (value) => (top + (1 - value) * height).toFixed(1);
  const known = ([across, up]) => hasValue(across) && hasValue(up);
  const grid = [0, 0.2, 0.4, 0.6, 0.8, 1].map((tick) => [
    svg("path", { class: "grid", d: `M${x(tick)} ${y(0)}V${y(1)}M${x(0)} ${y(tick)}H${x(1)}` }),
    svg("text", { x: x(tick), y: top + height + 16, "text-anchor": "middle" }, tick.toFixed(1)),
    svg("text", { x: left - 6, y: y(tick), dy: 4, "text-anchor": "end" }, tick.toFixed(1)),
  ]);
  const chart = svg(
    "svg",
    { class: "chart", viewBox: "0 0 390 284", role: "img", "aria-label": `${yLabel} against ${xLabel}` },
    grid,
    svg("text", { x: x(0.5), y: 278, "text-anchor": "middle" }, xLabel),
    svg("text", { transform: `translate(11 ${y(0.5)}) rotate(-90)`, "text-anchor": "middle" }, yLabel),
    lines.map((line) => {
      const points = line.points
        .filter(known)
        .map(([across, up]) => `${x(across)},${y(up)}`)
        .join(" ");
      return svg("polyline", { points, stroke: line.paint, "stroke-width": line.width ?? 2 });
    }),
    cursor === undefined ? null : svg("path", { class: "cursor", d: `M${x(cursor)} ${y(0)}V${y(1)}` }),
    dots
      .filter((dot) => known(dot.point))
      .map(({ point, paint }) =>
        svg("circle", { cx: x(point[0]), cy: y(point[1]), r: 4.5, fill: paint, stroke: "#fff" }),
      ),
  );
  const keys = lines
    .filter((line) => line.name)
    .map((line) => html("span", { class: "key", style: `--paint: ${line.paint}` }, line.name));
  return [chart, html("figcaption", { class: "legend" }, keys)];
}
