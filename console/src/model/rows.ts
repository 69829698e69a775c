// Lays the tree of steps out as the rows of a waterfall.

import type { Step } from "./steps";

export interface Row {
  step: Step;
  depth: number;
  /** The turn, whose time is the row's scale. */
  root: Step;
  /** Unset if there is nothing under it. */
  open: boolean | undefined;
}

/** Rows that the user opened or closed, by `seq`. */
export type Folds = ReadonlyMap<number, boolean>;

/** The rows that show. Workers start closed; all that leads to `selected` is open. */
export function layOut(roots: Step[], folds: Folds, selected: Step | undefined): Row[] {
  const path = new Set<Step>();
  for (let step = selected?.parent; step; step = step.parent) path.add(step);
  const rows: Row[] = [];
  const visit = (step: Step, depth: number, root: Step): void => {
    // A worker's own row stands for the call that started it.
    if (step.kind === "tool" && step.worker && step !== selected) return;
    const isWorker = step.parent?.kind === "agent";
    const open = step.children.length
      ? path.has(step) || (folds.get(step.seq) ?? !isWorker)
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

/** The length of a turn's axis. It grows in round steps, so a running turn's bars hold still. */
export function scaleOf(root: Step, now: number): number {
  const part = ((root.end ?? now) - root.start) / DIVISIONS;
  return DIVISIONS * (ROUND_MS.find((it) => it >= part) ?? Math.ceil(part / HOUR_MS) * HOUR_MS);
}

/** The width of the space in which bars are drawn. */
export const WIDTH = 1000;

/** An SVG path of these steps' bars. Those that touch are joined, so that it stays short. */
export function bars(steps: Step[], root: Step, now: number): string {
  const scale = scaleOf(root, now);
  const x = (time: number) => Math.round(((time - root.start) / scale) * WIDTH);
  const spans: [number, number][] = [];
  for (const step of steps) {
    const from = x(step.start);
    const [to, last] = [Math.max(from + 2, x(step.end ?? now)), spans.at(-1)];
    if (last && from <= last[1]) last[1] = Math.max(last[1], to);
    else spans.push([from, to]);
  }
  return spans.map(([from, to]) => `M${from} 0H${to}V1H${from}z`).join("");
}
