// Makes the rows of the page's tables.

/**
 * @template T
 * @typedef {{title: string, cell: (row: T) => Child, isText?: boolean}} Column
 */

/**
 * Formats a duration for a table, where a zero would only distract.
 * @param {number} ns
 */
const amount = (ns) => (ns ? duration(ns) : "");

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {(column: Column<T>) => Child} title
 */
function headRow(columns, title = (column) => column.title) {
  const cells = columns.map((column) =>
    element("th", { scope: "col", className: column.isText ? "text" : "" }, title(column)),
  );
  return element("tr", {}, ...cells);
}

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T} row
 */
function bodyRow(columns, row) {
  return element(
    "tr",
    {},
    ...columns.map(({ cell, isText }) => element("td", { className: isText ? "text" : "" }, cell(row))),
  );
}
