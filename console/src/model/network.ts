// A task's network decisions, and the connections that wait for one.

import type { ApprovalRequested, Event, PolicyApplied } from "#protocol";
import { destination, oneLine } from "./format";

export interface Decision {
  time: number;
  agent: string;
  verdict: "allowed" | "denied" | "waiting" | "approved" | "refused" | "secret";
  destination: string;
  reason: string;
}

export class Network {
  readonly decisions: Decision[] = [];
  readonly waiting = new Map<number, { request: ApprovalRequested; decision: Decision }>();
  policy: PolicyApplied | undefined;

  take(event: Event, time: number): void {
    const add = (verdict: Decision["verdict"], to: string, reason: string): Decision => {
      const decision = { time, agent: event.agent ?? "", verdict, destination: to, reason };
      this.decisions.push(decision);
      return decision;
    };
    switch (event.type) {
      case "policy.applied":
        this.policy = event;
        break;
      case "egress.allowed":
        add("allowed", destination(event), oneLine(event.reason, 400));
        break;
      case "egress.denied":
        add("denied", destination(event), oneLine(event.reason, 400));
        break;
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
        decision.verdict = event.allowed ? "approved" : "refused";
        decision.reason = `by ${event.by}`;
      }
    }
  }
}
