// Runs JavaScript of many shapes for a given time, on the main thread and in a worker, and then blocks in both.
//
//     node javascript.js MILLISECONDS
//
// It begins at the first line of its input, and stays until the input ends. Each shape ends in `leaf`. Each thread prints
// the stacks that V8 itself gives for the calls of `leaf`, outermost frame first, as `name file:line;name file:line`.
'use strict';
const { writeSync } = require('node:fs');
const { Worker, isMainThread, parentPort } = require('node:worker_threads');

const stacks = new Set();
const kept = new Array(1 << 15).fill(null);
let step = 'judge';
let count = 0;

function callers() {
  Error.stackTraceLimit = Infinity;
  Error.prepareStackTrace = (_, sites) => sites;
  const sites = new Error().stack.slice(2).filter((site) => site.getLineNumber() && !site.isAsync());
  const place = (site) => `${site.getFileName() ?? ''}:${site.getLineNumber()}`;
  return sites.reverse().map((site) => `${site.getFunctionName() || '(anonymous)'} ${place(site)}`).join(';');
}

// Allocates, and keeps some of it long enough for major collections too.
function leaf() {
  if (step === 'judge') stacks.add(callers());
  if (step === 'block') Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
  for (let i = 0; i < 50; i++) kept[count++ % kept.length] = { count, list: [i, count] };
  return count;
}

class Shape {
  constructor() {
    this.count = leaf();
  }
  get área() {
    return leaf() + 1;
  }
  static 作る() {
    return new Shape().área;
  }
}

function recursive(depth) {
  if (depth === 0) return leaf();
  return recursive(depth - 1) + 1;
}

function* generator() {
  yield leaf();
}

const holder = { inner: {} };
holder.inner.inferred = function () {
  return generator().next();
};

// The closures are too many for their caller to inline them, and die young, so each takes another's address.
const makers = [
  (n) => function north() { return leaf() + n; },
  (n) => function south() { return recursive(2) + n; },
  (n) => function east() { return Shape.作る() + n; },
  (n) => function west() { return holder.inner.inferred().value + n; },
  (n) => function up() { return [n].map((it) => leaf() + it)[0]; },
  (n) => function down() { return JSON.parse('1', function revive() { return leaf() + n; }); },
];

function round() {
  let sum = 0;
  for (const make of makers) {
    const closure = make(count);
    sum += closure();
  }
  return sum;
}

async function run(milliseconds) {
  await null;
  const end = Date.now() + milliseconds;
  for (step of ['judge', 'work', 'block']) {
    do round(); while (step === 'work' && Date.now() < end);
  }
  writeSync(1, [...stacks, ''].join('\n'));
}

const milliseconds = Number(process.argv[2]);
if (isMainThread) {
  process.stdin.on('end', process.exit).once('data', () => {
    new Worker(__filename, { argv: [milliseconds] });
    run(milliseconds);
  });
  writeSync(2, 'ready\n');
} else {
  parentPort.on('message', () => {});
  run(milliseconds);
}
