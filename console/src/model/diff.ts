// Reads a unified diff into lines to show.

export interface DiffLine {
  kind: "file" | "hunk" | "note" | "added" | "removed" | "same";
  text: string;
  /** Its numbers in the old file and the new. */
  old?: number;
  new?: number;
}

export interface Diff {
  lines: DiffLine[];
  files: number;
  added: number;
  removed: number;
}

const HEADER = /^diff --git ("?)a\/(.*)\1 "?b\/\2"?$/s;
const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;
/** A longer line is cut, since it would fill the screen. */
const LONGEST = 2000;

export function parseDiff(patch: string): Diff {
  const diff: Diff = { lines: [], files: 0, added: 0, removed: 0 };
  let place: "header" | "hunk" | "binary" = "header";
  let [old, now] = [0, 0];
  for (const whole of patch.split("\n")) {
    const line = whole.length > LONGEST ? `${whole.slice(0, LONGEST)}…` : whole;
    const [hunk, text] = [HUNK.exec(line), line.slice(1).replace(/\r$/, "")];
    if (line.startsWith("diff --git ")) {
      place = "header";
      diff.files++;
      diff.lines.push({ kind: "file", text: HEADER.exec(line)?.[2] ?? line.slice(11) });
    } else if (hunk) {
      [place, old, now] = ["hunk", Number(hunk[1]), Number(hunk[2])];
      diff.lines.push({ kind: "hunk", text: line });
    } else if (line === "GIT binary patch") {
      place = "binary";
      diff.lines.push({ kind: "note", text: "binary file" });
    } else if (place === "hunk" && line[0] === "+") {
      diff.added++;
      diff.lines.push({ kind: "added", text, new: now++ });
    } else if (place === "hunk" && line[0] === "-") {
      diff.removed++;
      diff.lines.push({ kind: "removed", text, old: old++ });
    } else if (place === "hunk" && line[0] === " ") {
      diff.lines.push({ kind: "same", text, old: old++, new: now++ });
    } else if (place === "binary" ? line[0] === "[" : !/^(--- |\+\+\+ |index |$)/.test(line)) {
      diff.lines.push({ kind: "note", text: line });
    }
  }
  return diff;
}
