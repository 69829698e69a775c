// Folds the events of a sandbox's sessions into steps.

import type { CommandFinished, CommandLine, Event, SessionEnd } from "#protocol";
import { bytes, facts, oneLine } from "./format";
import { finish, type Moment, type Step, type Steps } from "./steps";

const ENDINGS: Record<SessionEnd, string> = {
  idle: "it was idle",
  asked: "a caller asked",
  turn: "a turn follows",
  stopped: "the server stopped",
  failed: "",
};

export class Sessions {
  /** Whether one is open. */
  awake = false;
  private count = 0;

  constructor(private readonly steps: Steps) {}

  take(event: Event, at: Moment): void {
    const { steps } = this;
    switch (event.type) {
      case "session.started":
        this.awake = true;
        at.thread.status = "awake";
        steps.root = steps.begin(at, { kind: "turn", label: `Session ${++this.count}` });
        break;
      case "session.finished": {
        const failed = event.reason === "failed";
        this.awake = false;
        at.thread.status = failed ? "failed" : "asleep";
        steps.mark(at, {
          kind: "note",
          tone: failed ? "bad" : "quiet",
          label: failed ? "Session failed" : "Session ended",
          detail: ENDINGS[event.reason],
          output: event.error ?? "",
        });
        finish(steps.root, at, { tone: failed ? "bad" : "good" });
        steps.root = undefined;
        break;
      }
      case "command.started": {
        const whole = spelled(event.command);
        const detail = oneLine(whole);
        steps.begin(at, {
          kind: "tool",
          label: event.tty ? "terminal" : "exec",
          detail,
          input: detail === whole ? "" : whole,
          facts: facts(
            event.user && `as ${oneLine(event.user, 40)}`,
            event.cwd && `in ${oneLine(event.cwd, 60)}`,
          ),
        });
        break;
      }
      case "command.finished":
        finish(steps.bySeq.get(event.started), at, ran(event));
        break;
      case "transfer.started":
        steps.begin(at, { kind: "tool", label: event.direction, detail: oneLine(event.path) });
        break;
      case "transfer.finished":
        finish(steps.bySeq.get(event.started), at, {
          tone: event.error ? "bad" : "good",
          output: event.error ?? "",
          facts: event.error ? "" : bytes(event.bytes),
        });
        break;
      case "port.opened":
        steps.mark(at, { kind: "note", label: "Port opened", detail: `${event.port}` });
        break;
      case "checkpoint.kept": {
        const [label, detail] = [`Checkpoint ${event.seq}`, oneLine(event.label ?? "")];
        steps.mark(at, { kind: "note", label, detail, checkpoint: event.seq });
        break;
      }
      case "checkpoint.restored":
        steps.mark(at, {
          kind: "note",
          label: "Files restored",
          detail: `from checkpoint ${event.checkpoint}`,
        });
    }
  }
}

/** A command as one would type it into a shell. */
function spelled(command: CommandLine): string {
  const quoted = (word: string) =>
    /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return typeof command === "string" ? command : command.map(quoted).join(" ");
}

function ran({ exit_code, timed_out, stdout, stderr, error }: CommandFinished): Partial<Step> {
  const ending = error ?? (timed_out ? "timed out" : !!exit_code && `exit status ${exit_code}`);
  const parts = [stdout.trimEnd(), stderr.trimEnd(), ending && `[${ending}]`];
  return { tone: ending ? "bad" : "good", output: parts.filter(Boolean).join("\n") };
}
