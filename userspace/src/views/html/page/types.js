// The data that `views/html` gives the page. This file is only for `tsc -p jsconfig.json`, and is no part of the page.
// Every time is in nanoseconds, and counts from the start of the report unless its comment says otherwise.

/**
 * @typedef {object} PageData
 * @property {string} heading
 * @property {Subject} subject
 * @property {Finding[]} findings
 * @property {string} verdict The sentence that follows the findings.
 * @property {string[]} not_shown
 * @property {Example[]} examples
 * @property {{summary: string[], groups: RequestGroup[]} | null} requests
 * @property {Heat[]} heat
 * @property {[text: string, tone: string][]} names What slices and heat-map cells refer to by index.
 * @property {{pictures: BlamePicture[], bottleneck: string | null}} blame
 * @property {Resource[]} resources
 * @property {{rows: Thread[], count: number, causes: [cause: string, ns: number][], notes: string[]}} threads
 * @property {Flame[]} flames
 * @property {Health} health
 */

/**
 * @typedef {object} Health
 * @property {number} samples
 * @property {number} lost
 * @property {number} unnamed_samples
 * @property {number} unmapped_samples
 * @property {string[]} notes
 */

/**
 * @typedef {object} Subject
 * @property {string | null} file
 * @property {string | null} host
 * @property {string | null} kernel
 * @property {number} cpus
 * @property {number} start_us The start of the report on the recording's clock.
 * @property {number} start_rest_ns
 * @property {number} duration_ns
 * @property {string} input The option by which a command names the recording.
 * @property {string} filter The options of the filter, or nothing.
 * @property {string | null} incomplete
 */

/** @typedef {{kind: string, sentence: string, lost_ns: number, example: string, command: string}} Finding */

/**
 * A request or a delay that has a waterfall. The times of its slices and arrows count from its own start.
 * @typedef {object} Example
 * @property {string} id
 * @property {string} like The id of the longest example that has the same chain of causes.
 * @property {"request" | "stall" | "wait" | "other"} kind
 * @property {string} title
 * @property {string} thread
 * @property {number} tid
 * @property {number} at_ns
 * @property {number} duration_ns
 * @property {[from: number, to: number]} window
 * @property {Step[]} steps
 * @property {Lane[]} threads
 * @property {Lane[]} cpus
 * @property {[ns: number, waker: number, woken: number][]} arrows Wake-ups, with indices into `threads`.
 * @property {string[]} notes
 * @property {string} text
 */

/**
 * A row of a waterfall. One with the tone "whole" stands for a whole request or delay.
 * @typedef {object} Step
 * @property {number} depth
 * @property {number} ns
 * @property {string} words
 * @property {string} tone
 * @property {string[]} remarks
 * @property {{label: string, brief: string, frames: string[]}[]} stacks
 * @property {Slice[]} slices
 */

/** @typedef {{title: string, slices: Slice[]}} Lane */

/**
 * A slice that merges several has their time by tone. One whose true start or end is not known
 * is partial.
 * @typedef {[start: number, ns: number, name: number, more?: Unusual]} Slice
 * @typedef {{merged?: Record<string, number>, is_partial?: true}} Unusual
 */

/**
 * @typedef {object} RequestGroup
 * @property {string} name
 * @property {boolean} is_server
 * @property {number} count
 * @property {number} p50_ns
 * @property {number} p99_ns
 * @property {number} max_ns
 * @property {string} slowest
 * @property {string | null} example
 */

/**
 * @typedef {object} Heat
 * @property {"request" | "stall" | "wait"} kind
 * @property {number} start_ns
 * @property {number} column_ns
 * @property {number} columns
 * @property {number[]} bounds_ns The upper bound of every row but the last.
 * @property {number[]} lossy The columns in which events were lost.
 * @property {Cell[]} cells
 */

/** @typedef {[ns: number, at_ns: number, tid: number, thread: number, detail: number]} Longest */
/** @typedef {[column: number, row: number, count: number, longest: Longest, example: string | null]} Cell */

/** @typedef {{name: string, detail: string, relation: string | null, is_wait: boolean, ns: number}} Reason */
/** @typedef {{id: string, title: string, victims: {name: string, reasons: Reason[]}[]}} BlamePicture */

/**
 * @typedef {object} Resource
 * @property {string} name
 * @property {number} stalled_ns
 * @property {number} count
 * @property {number} max_ns
 * @property {number} waiter_tid
 * @property {string} holders
 */

/**
 * @typedef {object} Thread
 * @property {string} name
 * @property {number} tid
 * @property {number} run_ns
 * @property {number} wait_ns
 * @property {number} p99_ns
 * @property {number} max_ns
 * @property {number} stalled_ns
 * @property {number} max_stall_ns
 * @property {string} cause
 */

/** @typedef {[name: string, width: number, kind: string, children: Frame[]]} Frame */
/** @typedef {{id: string, title: string, unit: "ns" | "samples", root: Frame}} Flame */
