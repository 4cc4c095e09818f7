// Building elements. Strings become text nodes, never markup, so a name cannot change the page.

const byId = (id) => document.getElementById(id);
const DATA = JSON.parse(byId("data").textContent);

function furnish(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== undefined) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child !== null) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => furnish(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const link = (text, click) => html("button", { type: "button", class: "link", click }, text);

function show(id, ...children) {
  byId(id).replaceChildren();
  furnish(byId(id), {}, children);
}

/** Fill a select from [value, text] pairs. With nothing to choose between, it is hidden. */
function offer(id, options, chosen) {
  show(
    id,
    options.map(([value, text]) => html("option", { value }, text)),
  );
  byId(id).value = chosen;
  byId(id).parentElement.hidden = options.length < 2;
}

const hasValue = (value) => value !== null && value !== undefined && !Number.isNaN(value);
const decimal = (value, digits = 3) => (hasValue(value) ? value.toFixed(digits) : "n/a");
const signed = (value) => (value > 0 ? "+" : "") + decimal(value);
const whole = (value) => value.toLocaleString("en-US");
const counted = (count, one, many = `${one}s`) => `${whole(count)} ${count === 1 ? one : many}`;
const shorten = (text, length) => ([...text].length > length ? `${[...text].slice(0, length - 1).join("")}…` : text);
/** A right-to-left name would otherwise swap places with the number that follows it. */
const isolated = (name) => (/[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/.test(name) ? `\u2068${name}\u2069` : name);
const sum = (values) => values.reduce((total, value) => total + value, 0);

const ROWS_AT_FIRST = 200; // thousands would make the slider lag

/**
 * A table that sorts on a click of a heading. A column has a `title`, a `value(row)` to sort by and, optionally,
 * a `cell(value, row)` to show and `text` to align left. `order` is {title, descending, isWhole}, and keeps the
 * reader's choices.
 */
function sortableTable(columns, rows, order = {}) {
  const table = html("table");
  const alignment = (column) => (column.text ? "text" : undefined);

  function compare(first, second) {
    if (!hasValue(first) || !hasValue(second)) return hasValue(second) - hasValue(first);
    const rising = typeof first === "string" ? first.localeCompare(second, "en", { numeric: true }) : first - second;
    return order.descending ? -rising : rising;
  }

  function heading(column, index) {
    const isSorted = order.title === column.title;
    const sort = () => {
      Object.assign(order, { title: column.title, descending: isSorted ? !order.descending : !column.text });
      draw();
      table.querySelectorAll("th button")[index].focus();
    };
    const direction = order.descending ? "descending" : "ascending";
    return html(
      "th",
      { class: alignment(column), "aria-sort": isSorted ? direction : undefined },
      link(column.title, sort),
    );
  }

  function draw() {
    const key = columns.find((column) => column.title === order.title);
    const sorted = key ? [...rows].sort((first, second) => compare(key.value(first), key.value(second))) : rows;
    const cell = (column, row) => {
      const value = column.value(row);
      return html(
        "td",
        { class: alignment(column) },
        column.cell ? column.cell(value, row) : column.text ? value : decimal(value),
      );
    };
    const shown = order.isWhole ? sorted : sorted.slice(0, ROWS_AT_FIRST);
    table.replaceChildren(
      html("thead", {}, html("tr", {}, columns.map(heading))),
      html(
        "tbody",
        {},
        shown.map((row) =>
          html(
            "tr",
            {},
            columns.map((column) => cell(column, row)),
          ),
        ),
      ),
    );
    if (shown.length < rows.length) table.createCaption().append(link(`Show all ${whole(rows.length)} rows`, showAll));
  }

  function showAll() {
    order.isWhole = true;
    draw();
  }

  draw();
  return table;
}
