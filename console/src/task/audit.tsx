// The six checks of a task's containment, with their evidence.

import type { VNode } from "preact";
import type { Check } from "#protocol";
import { printable } from "../model/format";
import { toneOf } from "../model/steps";
import { useConnection, useLoad } from "../ui/hooks";
import { Empty, Problem, Status } from "../ui/parts";
import type { TaskProps } from "./page";

export function AuditTab({ info: { task, seq } }: TaskProps): VNode {
  const connection = useConnection();
  const { value, error } = useLoad(() => connection.call("task.audit", { task }), seq);
  if (!value) {
    return (
      <Empty title={error ? "There is no audit" : "Auditing…"}>
        <Problem message={error} />
      </Empty>
    );
  }
  return (
    <section class="audit" aria-label="Audit" tabIndex={0}>
      {value.checks.map((check) => (
        <Card key={check.name} check={check} />
      ))}
    </section>
  );
}

function Card({ check: { name, verdict, findings, host, guest } }: { check: Check }): VNode {
  const evidence = (title: string, lines: string[]): VNode | false =>
    lines.length > 0 && (
      <>
        <h3>{title}</h3>
        <ul>
          {lines.map((line) => (
            <li key={line}>{printable(line)}</li>
          ))}
        </ul>
      </>
    );
  return (
    <article class="card">
      <header class="pane-head">
        <h2>{name}</h2>
        <Status of={verdict} />
      </header>
      {findings.map((finding) => (
        <p key={finding} class={`notice ${toneOf(verdict)}`}>
          {printable(finding)}
        </p>
      ))}
      {evidence("The host saw or enforced", host)}
      {evidence("The guest reported", guest)}
    </article>
  );
}
