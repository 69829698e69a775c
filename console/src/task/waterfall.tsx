// The tree of turns, agents and calls, on an axis of time.

import type { VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import { duration } from "../model/format";
import type { History } from "../model/history";
import { bars, DIVISIONS, type Folds, layOut, type Row, scaleOf, WIDTH } from "../model/rows";
import type { Step } from "../model/steps";
import { useKeys, useNow } from "../ui/hooks";
import { Empty, Icon, Status } from "../ui/parts";
import { Virtual } from "../ui/virtual";

const ROW_HEIGHT = 28;
const PAGE_ROWS = 20;

interface Props {
  history: History;
  selected: Step | undefined;
  select: (step: Step) => void;
}

export function Waterfall({ history, selected, select }: Props): VNode {
  const { roots, root, bySeq } = history.steps;
  const [folds, setFolds] = useState<Folds>(new Map());
  const rows = useMemo(() => layOut(roots, folds, selected), [history.seq, folds, selected]);
  const now = useNow(root && 200);
  const tops = useMemo(() => rows.filter(({ depth }) => !depth), [rows]);
  const scale = scaleOf(tops, now);
  const at = rows.findIndex(({ step }) => step === selected);

  const fold = (step: Step, open: boolean): void => {
    setFolds(new Map(folds).set(step.seq, open));
    select(step);
  };
  const go = (to: number) => (): void => {
    const row = rows[Math.max(0, Math.min(rows.length - 1, to))];
    if (row) select(row.step);
  };
  const here = rows[at];
  const sideways = {
    ArrowRight: () => (here?.open === false ? fold(here.step, true) : go(at + 1)()),
    ArrowLeft: () => {
      if (here?.open) fold(here.step, false);
      else if (here?.step.parent) select(here.step.parent);
    },
  };
  useKeys({ j: go(at + 1), k: go(at - 1), ...sideways });
  const inTree: Record<string, () => void> = {
    ArrowDown: go(at + 1),
    ArrowUp: go(at - 1),
    PageDown: go(at + PAGE_ROWS),
    PageUp: go(at - PAGE_ROWS),
    Home: go(0),
    End: go(rows.length),
  };
  const onKeyDown = (event: KeyboardEvent): void => {
    if (event.key in inTree) event.preventDefault();
    inTree[event.key]?.();
  };

  if (!bySeq.size) {
    return (
      <section class="card pane">
        <Empty title="Nothing has run yet" />
      </section>
    );
  }
  return (
    <section class="card pane waterfall">
      <Axis scale={scale} />
      <Virtual
        label="Waterfall"
        count={rows.length}
        height={ROW_HEIGHT}
        follows={!!root && !selected}
        row={(index) => {
          const row = rows[index];
          return row && <Line {...{ row, scale, now, select, fold }} selected={index === at} />;
        }}
        reveal={here && { key: selected, index: at, align: "auto" }}
        tree={{ active: here && `step-${here.step.seq}`, onKeyDown }}
      />
    </section>
  );
}

function Axis({ scale }: { scale: number }): VNode {
  const part = scale / DIVISIONS;
  const ticks = Array.from({ length: DIVISIONS }, (_, index) => index);
  return (
    <header class="pane-head axis">
      <span class="name">
        <h2>Waterfall</h2>
        <span class="legend model">
          <i class="dot" /> model
        </span>
        <span class="legend tool">
          <i class="dot" /> tool
        </span>
      </span>
      <span class="number">Took</span>
      <span class="ticks">
        {ticks.map((index) => (
          <span key={index}>{index ? duration(index * part) : 0}</span>
        ))}
      </span>
    </header>
  );
}

interface LineProps {
  row: Row;
  scale: number;
  now: number;
  selected: boolean;
  select: (step: Step) => void;
  fold: (step: Step, open: boolean) => void;
}

function Line({ row, scale, now, selected, select, fold }: LineProps): VNode {
  const { step, depth, root, open } = row;
  const { kind, tone, thread } = step;
  const instant = kind === "message" || kind === "merge" || kind === "note";
  const span = { start: root.start, scale, now };
  const click = ({ target }: MouseEvent): void => {
    if (open !== undefined && (target as Element).closest(".twist")) fold(step, !open);
    else select(step);
  };
  // An agent's bar shows its own calls, so that a closed row still says where the time went.
  const inner = (of: Step["kind"]): VNode => (
    <path
      class={`inner ${of}`}
      d={bars(
        step.children.filter((it) => it.kind === of && !it.worker),
        span,
        1,
      )}
    />
  );
  const outcome =
    kind === "agent" && ((tone === "good" && thread.merge?.status) || step.status || "running");
  return (
    // biome-ignore lint/a11y: the tree has the focus and the keys
    <div
      id={`step-${step.seq}`}
      role="treeitem"
      aria-level={depth + 1}
      aria-expanded={open}
      aria-selected={selected}
      class={`row ${kind} ${tone}`}
      onClick={click}
    >
      <span class="name" style={{ "--depth": depth }}>
        <span class="twist">
          {open === undefined ? <i class="dot" /> : <Icon name="chevron" />}
        </span>
        <span class="label">{step.label}</span>
        <span class="line detail">{step.detail}</span>
        {outcome && depth > 1 && <Status of={outcome} />}
      </span>
      <span class="number">{instant ? "" : duration((step.end ?? now) - step.start)}</span>
      <svg class="track" viewBox={`0 0 ${WIDTH} 1`} preserveAspectRatio="none" aria-hidden="true">
        {!instant && <path class="whole" d={bars([step], span, 6)} />}
        {instant && depth > 0 && <path class="instant" d={bars([step], span, 2)} />}
        {kind === "agent" && inner("model")}
        {kind === "agent" && inner("tool")}
      </svg>
    </div>
  );
}
