// What the task may reach, what it tried to, and what waits for a person.

import type { VNode } from "preact";
import type { ApprovalRequested } from "#protocol";
import type { Decision } from "../model/network";
import { useAction, useConnection } from "../ui/hooks";
import { Button, Empty, Problem, Status } from "../ui/parts";
import { Virtual } from "../ui/virtual";
import type { TaskProps } from "./page";

const COLUMNS = ["Time", "Decision", "Destination", "Agent", "Reason"];

export function NetworkTab({ history }: TaskProps): VNode {
  const { decisions, policy = {} } = history.network;
  const secrets = Object.entries(policy.secrets ?? {});
  const terms = {
    "Allowed hosts": policy.allow?.join(", ") || "none",
    "Any other": policy.approve_unlisted ? "waits for a person" : "is denied",
    Secrets: secrets.map(([name, hosts]) => `${name} for ${hosts.join(", ")}`).join("; ") || "none",
  };
  const row = (index: number): VNode | undefined => {
    const decision = decisions[index];
    return (
      decision && (
        <div class="decision">
          <span class="hint">{new Date(decision.time).toLocaleTimeString()}</span>
          <Status of={decision.verdict} />
          <code>{decision.destination}</code>
          <span>{decision.agent}</span>
          <span class="hint">{decision.reason}</span>
        </div>
      )
    );
  };
  return (
    <div class="panes">
      <section class="card pane">
        <header class="pane-head">
          <h2>Policy</h2>
          <dl class="figures">
            {Object.entries(terms).map(([name, value]) => (
              <div key={name}>
                <dt>{name}</dt>
                <dd>{value}</dd>
              </div>
            ))}
          </dl>
        </header>
        {decisions.length ? (
          <>
            <div class="decision hint">
              {COLUMNS.map((name) => (
                <span key={name}>{name}</span>
              ))}
            </div>
            <Virtual
              label="Network decisions"
              count={decisions.length}
              height={38}
              row={row}
              follows
            />
          </>
        ) : (
          <Empty title="Nothing has asked for the network">
            <p>The VM has no network card. The host decides on every connection.</p>
          </Empty>
        )}
      </section>
    </div>
  );
}

export function Approvals({ info, history }: TaskProps): VNode {
  return (
    <div class="approvals" aria-live="polite">
      {[...history.network.waiting].map(([id, waiting]) => (
        <Approval key={id} task={info.task} {...waiting} />
      ))}
    </div>
  );
}

interface ApprovalProps {
  task: string;
  request: ApprovalRequested;
  decision: Decision;
}

function Approval({ task, request: { approval }, decision }: ApprovalProps): VNode {
  const connection = useConnection();
  const action = useAction();
  const decide = (allowed: boolean) => ({
    disabled: action.busy,
    onClick: () => action.run(() => connection.call("task.approve", { task, approval, allowed })),
  });
  return (
    <div class="notice warn">
      <span>
        <strong>{decision.agent || "A command"}</strong> asks to connect to{" "}
        <code>{decision.destination}</code>
      </span>
      <Problem message={action.error} />
      {connection.mayAct && <Button label="Deny" {...decide(false)} />}
      {connection.caller?.may_approve && (
        <Button label="Approve" look="primary" {...decide(true)} />
      )}
    </div>
  );
}
