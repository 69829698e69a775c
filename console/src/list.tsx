// The list of tasks.

import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import type { TaskInfo } from "#protocol";
import { age, cost, count, facts, oneLine, tokens } from "./model/format";
import { href, taskHref } from "./model/route";
import { isBusy, lifeOf, POLL_MS, statusOf, titleOf } from "./model/tasks";
import { useConnection, useKeys, useLoad, useTitle } from "./ui/hooks";
import { Empty, Problem, Status } from "./ui/parts";

const PAGE = 200;

const VIEWS = {
  All: () => true,
  Active: (task) => isBusy(task) || !!task.awake,
  Waiting: (task) => statusOf(task) === "waiting",
  Problems: ({ status }) => ["failed", "limit", "interrupted"].includes(status),
} satisfies Record<string, (task: TaskInfo) => boolean>;

type View = keyof typeof VIEWS;

export function TaskList({ before }: { before: string | undefined }): VNode {
  const connection = useConnection();
  const list = () => connection.call("task.list", { limit: PAGE, before });
  const { value, error } = useLoad(list, before, POLL_MS);
  const [view, setView] = useState<View>("All");
  const [words, setWords] = useState("");
  const search = useRef<HTMLInputElement>(null);
  const table = useRef<HTMLTableElement>(null);
  const move = (by: number) => (): void => {
    const links = [...(table.current?.querySelectorAll("a") ?? [])];
    links[Math.max(0, links.indexOf(document.activeElement as HTMLAnchorElement) + by)]?.focus();
  };
  useKeys({ j: move(1), k: move(-1), "/": () => search.current?.focus() });

  const tasks = value?.tasks ?? [];
  const waiting = tasks.filter(VIEWS.Waiting).length;
  useTitle(waiting ? `(${waiting}) Tasks` : "Tasks");
  const matches = (task: TaskInfo): boolean =>
    facts(titleOf(task), task.task, task.team, statusOf(task))
      .toLowerCase()
      .includes(words.trim().toLowerCase());
  const shown = tasks.filter(VIEWS[view]).filter(matches);

  return (
    <main class="list">
      <div class="list-tools">
        <h1>Tasks</h1>
        <div class="segments">
          {(Object.keys(VIEWS) as View[]).map((name) => (
            <button
              key={name}
              type="button"
              aria-pressed={name === view}
              onClick={() => setView(name)}
            >
              {name} <span class="count">{tasks.filter(VIEWS[name]).length}</span>
            </button>
          ))}
        </div>
        <input
          ref={search}
          type="search"
          aria-label="Filter"
          placeholder="Filter by title, id or team"
          value={words}
          onInput={(event) => setWords(event.currentTarget.value)}
          onKeyDown={({ key }) => (key === "Enter" || key === "ArrowDown") && move(1)()}
        />
      </div>
      <Problem message={error} />
      <div class="card">
        <table ref={table}>
          <thead>
            <tr>
              <th class="state">Status</th>
              <th>Task</th>
              <th class="team">Team</th>
              <th class="number">Tokens</th>
              <th class="number">Cost</th>
              <th class="number">Age</th>
            </tr>
          </thead>
          <tbody>
            {shown.map((task) => (
              <TaskRow key={task.task} task={task} now={connection.http.now()} />
            ))}
          </tbody>
        </table>
        {!value && <Empty title="Loading…" />}
        {tasks.length > 0 && !shown.length && <Empty title="No task on this page matches" />}
        {value && !tasks.length && (
          <Empty title={before ? "No older tasks" : "No tasks yet"}>
            <p>
              Tasks from here, from the API and from <code>skep run</code> appear in this list.
            </p>
          </Empty>
        )}
      </div>
      <nav class="pages" aria-label="Pages">
        {before && <a href={href({})}>← Newest</a>}
        {tasks.length === PAGE && <a href={href({ before: tasks.at(-1)?.task })}>Older →</a>}
      </nav>
    </main>
  );
}

function TaskRow({ task, now }: { task: TaskInfo; now: number }): VNode {
  const { workers, approvals } = task;
  const news = facts(
    !!approvals && `${count(approvals, "connection")} to approve`,
    !!workers && `${count(workers, "worker")} running`,
    !task.turns && lifeOf(task),
    !isBusy(task) && task.error !== task.status && oneLine(task.error ?? task.answer ?? ""),
  );
  return (
    <tr>
      <td>
        <Status of={statusOf(task)} />
      </td>
      <td>
        <a class="line" href={taskHref(task.task)}>
          {titleOf(task)}
        </a>
        <div class="line hint">
          <code>{task.task}</code>
          {news && ` · ${news}`}
        </div>
      </td>
      <td class="team line">{task.team}</td>
      <td class="number">{tokens(task.usage) || "–"}</td>
      <td class="number">{cost(task.usage) || "–"}</td>
      <td class="number">
        <time dateTime={task.created}>{age(now - Date.parse(task.created))}</time>
      </td>
    </tr>
  );
}
