// A task's network decisions, and the connections that wait for one.

import type { ApprovalRequested, Event, PolicyApplied } from "#protocol";
import { destination, oneLine } from "./format";
import { COMMANDS, type Moment } from "./steps";

export interface Decision {
  time: number;
  /** Empty if it was no agent's. */
  agent: string;
  verdict: "allowed" | "denied" | "waiting" | "approved" | "refused" | "secret";
  destination: string;
  reason: string;
}

export class Network {
  readonly decisions: Decision[] = [];
  readonly waiting = new Map<number, { request: ApprovalRequested; decision: Decision }>();
  policy: PolicyApplied | undefined;
  /** The verdicts that approvals are about to lead to, which need no row of their own. */
  private readonly decided = new Set<string>();

  take(event: Event, { time, thread }: Moment): void {
    const agent = thread.name === COMMANDS ? "" : (event.agent ?? "");
    const add = (verdict: Decision["verdict"], to: string, reason: string): Decision => {
      const decision = { time, agent, verdict, destination: to, reason };
      this.decisions.push(decision);
      return decision;
    };
    switch (event.type) {
      case "policy.applied":
        this.policy = event;
        this.decided.clear();
        break;
      case "egress.allowed":
      case "egress.denied": {
        const verdict = event.type === "egress.allowed" ? "allowed" : "denied";
        const to = destination(event);
        if (!this.decided.delete(`${verdict} ${to}`)) add(verdict, to, oneLine(event.reason, 400));
        break;
      }
      case "secret.used":
        add("secret", destination(event), `the host added ${event.name}`);
        break;
      case "approval.requested": {
        const decision = add("waiting", destination(event), "for a person to decide");
        this.waiting.set(event.approval, { request: event, decision });
        break;
      }
      case "approval.decided": {
        const { decision } = this.waiting.get(event.approval) ?? {};
        this.waiting.delete(event.approval);
        if (!decision) break;
        this.decided.add(`${event.allowed ? "allowed" : "denied"} ${decision.destination}`);
        decision.verdict = event.allowed ? "approved" : "refused";
        decision.reason = `by ${event.by}`;
      }
    }
  }
}
