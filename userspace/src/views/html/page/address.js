// Keeps all that the reader has chosen in the address, after the `#`, so that reload, Back and links work.
// A control only changes the address, and each view draws what the address says. `at` names the element to scroll to.

/** @typedef {Record<string, string | number | null>} Changes A value of `null` removes its key. */

const address = (() => {
  /** Browsers limit how often the history may change, so a drag or a burst of typing is written once it pauses. */
  const PAUSE_MS = 150;
  /** @type {{keys: string[], shown: string | null, show: () => void}[]} */
  const views = [];
  /** @type {WeakMap<Element, Changes>} */
  const links = new WeakMap();
  let state = new URLSearchParams(location.hash.slice(1));
  let pendingWrite = 0;

  /** @param {Changes} changes */
  function changed(changes) {
    const next = new URLSearchParams(state);
    for (const [key, value] of Object.entries(changes)) {
      if (value === null || value === "") next.delete(key);
      else next.set(key, String(value));
    }
    return next;
  }

  function write() {
    clearTimeout(pendingWrite);
    history.replaceState("seen", "", `#${state}`);
  }

  function showChanges() {
    for (const view of views) {
      const wanted = JSON.stringify(view.keys.map((key) => state.get(key)));
      if (wanted !== view.shown) view.show();
      view.shown = wanted;
    }
    for (const anchor of document.querySelectorAll("a")) {
      const changes = links.get(anchor);
      if (changes) anchor.href = `#${changed(changes)}`;
    }
  }

  function scroll() {
    const target = document.getElementById(state.get("at") ?? "");
    target?.scrollIntoView();
    target?.focus({ preventScroll: true });
  }

  /**
   * Makes a change that Back undoes.
   * @param {Changes} changes
   */
  function go(changes) {
    const next = changed(changes);
    if (`${next}` === `${state}`) return;
    write();
    state = next;
    history.pushState("seen", "", `#${state}`);
    showChanges();
  }

  /**
   * Makes a change that Back undoes, and scrolls to `changes.at`.
   * @param {Changes} changes
   */
  function visit(changes) {
    go(changes);
    scroll();
  }

  /**
   * Makes one of many small changes, which gets no entry of its own in the history.
   * @param {Changes} changes
   */
  function adjust(changes) {
    state = changed(changes);
    clearTimeout(pendingWrite);
    pendingWrite = setTimeout(write, PAUSE_MS);
    showChanges();
  }

  /**
   * Returns a link that makes the changes, and that scrolls to `changes.at` unless it `stays`.
   * @param {Changes} changes
   * @param {Child[]} children
   */
  function link(changes, children, stays = false) {
    const anchor = element("a", { href: `#${changed(changes)}` }, ...children);
    links.set(anchor, changes);
    anchor.onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      (stays ? go : visit)(changes);
    };
    return anchor;
  }

  /** The browser itself restores the scroll position of an entry that has been seen before. */
  function arrive() {
    clearTimeout(pendingWrite);
    state = new URLSearchParams(location.hash.slice(1));
    showChanges();
    if (history.state !== "seen") scroll();
    history.replaceState("seen", "");
  }

  return {
    go,
    adjust,
    visit,
    link,
    /** @param {string} key */
    get: (key) => state.get(key) ?? "",
    /**
     * Returns the numbers of a value such as `3_17`.
     * @param {string} key
     */
    numbers: (key) => (state.get(key) || "none").split("_").map(Number).filter(Number.isFinite),
    /**
     * Returns the whole address, with the changes.
     * @param {Changes} changes
     */
    with: (changes) => new URL(`#${changed(changes)}`, location.href).href,
    /**
     * Calls `show` at the start, and whenever one of the keys changes.
     * @type {(keys: string[], show: () => void) => void}
     */
    watch: (keys, show) => void views.push({ keys, shown: null, show }),
    start() {
      addEventListener("popstate", arrive);
      arrive();
    },
  };
})();

/**
 * Adds a row of tabs, whose choice is kept under `key`. Returns a function that gives the chosen item.
 * @template {{id: string, title: string}} T
 * @param {string} key The tabs go into the element `KEY-tabs`.
 * @param {T[]} items
 * @param {Changes} changes What else a choice changes.
 * @param {T} usual
 */
function addTabs(key, items, changes, usual = items[0]) {
  const chosen = () => items.find(({ id }) => id === address.get(key)) ?? usual;
  const tabs = items.map(({ id, title }) => address.link({ ...changes, [key]: id }, [title], true));
  fill(byId(`${key}-tabs`), ...tabs);
  address.watch([key], () => tabs.forEach((tab, index) => (tab.ariaCurrent = String(items[index] === chosen()))));
  return chosen;
}
