// How a task is named and where it stands, for the list and its own page alike.

import type { TaskInfo } from "#protocol";
import { oneLine } from "./format";

/** The list and a task's summary have no subscription, so they are asked for this often. */
export const POLL_MS = 2000;

export function titleOf(task: TaskInfo): string {
  return oneLine(task.title) || "Untitled";
}

export function statusOf(task: TaskInfo): string {
  if (task.approvals) return "waiting";
  return task.awake ? "awake" : task.status === "idle" ? "asleep" : task.status;
}

/** How long a sandbox lives. */
export function lifeOf({ sandbox }: TaskInfo): string | undefined {
  if (!sandbox) return undefined;
  return `${sandbox.ephemeral ? "vanishes" : "sleeps"} after ${sandbox.idle} idle`;
}

/** Whether a turn runs, or is about to. */
export function isBusy({ status }: TaskInfo): boolean {
  return status === "running" || status === "queued";
}
