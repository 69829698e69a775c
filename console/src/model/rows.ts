// Lays the tree of steps out as the rows of a waterfall.

import type { Step } from "./steps";

export interface Row {
  step: Step;
  depth: number;
  /** The turn, from whose start the row's time counts. */
  root: Step;
  /** Unset if there is nothing under it. */
  open: boolean | undefined;
}

/** Rows that the user opened or closed, by `seq`. */
export type Folds = ReadonlyMap<number, boolean>;

/** The rows that show. Workers and earlier turns start closed; what leads to `selected` is open. */
export function layOut(roots: Step[], folds: Folds, selected: Step | undefined): Row[] {
  const path = new Set<Step>();
  for (let step = selected?.parent; step; step = step.parent) path.add(step);
  const rows: Row[] = [];
  const latest = roots.findLast(({ kind }) => kind === "turn");
  const visit = (step: Step, depth: number, root: Step): void => {
    // A worker's own row stands for the call that started it.
    if (step.kind === "tool" && step.worker && step !== selected) return;
    const usually = step.parent ? step.parent.kind !== "agent" : step === latest;
    const open = step.children.length
      ? path.has(step) || (folds.get(step.seq) ?? usually)
      : undefined;
    rows.push({ step, depth, root, open });
    if (open) for (const child of step.children) visit(child, depth + 1, root);
  };
  for (const root of roots) visit(root, 0, root);
  return rows;
}

/** The parts of the time axis. */
export const DIVISIONS = 4;
const ROUND_SECONDS = [0.05, 0.1, 0.25, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 45];
const ROUND_MINUTES = [1, 1.5, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 45, 60];
const ROUND_MS = [...ROUND_SECONDS, ...ROUND_MINUTES.map((it) => it * 60)].map((it) => it * 1000);
const HOUR_MS = 3_600_000;

/**
 * The length of the axis, on which each turn starts at 0. It fits the open turns, or all if none
 * is open, and grows in round steps so that a running turn's bars hold still.
 */
export function scaleOf(tops: Row[], now: number): number {
  const fitted = tops.some(({ open }) => open) ? tops.filter(({ open }) => open) : tops;
  const lengths = fitted.map(({ step }) => (step.end ?? now) - step.start);
  const part = lengths.reduce((a, b) => Math.max(a, b), 0) / DIVISIONS;
  return DIVISIONS * (ROUND_MS.find((it) => it >= part) ?? Math.ceil(part / HOUR_MS) * HOUR_MS);
}

/** The width of the space in which bars are drawn. */
export const WIDTH = 1000;

/** The times at the left edge and across the width, and where a running step ends. */
export interface Span {
  start: number;
  scale: number;
  now: number;
}

/** An SVG path of these steps' bars. Those that touch are joined, so that it stays short. */
export function bars(steps: Step[], { start, scale, now }: Span, narrowest: number): string {
  const x = (time: number) => Math.min(WIDTH, Math.round(((time - start) / scale) * WIDTH));
  const spans: [number, number][] = [];
  for (const step of steps) {
    const from = x(step.start);
    const [to, last] = [Math.max(from + narrowest, x(step.end ?? now)), spans.at(-1)];
    if (last && from <= last[1]) last[1] = Math.max(last[1], to);
    else spans.push([from, to]);
  }
  return spans.map(([from, to]) => `M${from} 0H${to}V1H${from}z`).join("");
}
