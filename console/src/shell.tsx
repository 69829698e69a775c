// The bar at the top, and the page that the address names.

import type { VNode } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { TaskList } from "./list";
import { href, parseRoute } from "./model/route";
import { NewTask } from "./submit";
import { TaskPage } from "./task/page";
import { address } from "./ui/address";
import { useConnection, useKeys, useRedraw } from "./ui/hooks";
import { Button, Dialog } from "./ui/parts";
import { switchTheme } from "./ui/theme";

const KEYS: [keys: string[], effect: string][] = [
  [["n"], "New task"],
  [["u"], "Up to the list of tasks"],
  [["j", "k"], "Next or previous task, step or worker's changes"],
  [["←", "→"], "Close or open a row of the waterfall"],
  [["1", "2", "3", "4"], "Timeline, changes, network, audit"],
  [["/"], "Filter the list, or write to the task"],
  [["Ctrl", "Enter"], "Send what you wrote"],
  [["Esc"], "Leave a text box, or go back to the latest words"],
  [["t"], "Light or dark"],
  [["?"], "These keys"],
];

export function Shell({ signOut }: { signOut: () => void }): VNode {
  const { state, caller, mayAct } = useConnection();
  const [dialog, setDialog] = useState<"new" | "keys">();
  const redraw = useRedraw();
  useLayoutEffect(() => address.watch(redraw), [redraw]);
  const route = parseRoute(address.hash);
  const close = (): void => setDialog(undefined);
  const create = (): void => setDialog(mayAct ? "new" : undefined);
  const help = (): void => setDialog("keys");
  useKeys({ n: create, u: () => location.assign(href({})), t: switchTheme, "?": help });

  return (
    <>
      <header class="bar">
        <a class="brand" href={href({})}>
          <img src="icon.svg" alt="" width="22" height="22" />
          Skep
        </a>
        <nav aria-label="Breadcrumb">
          <a href={href({})}>Tasks</a>
          {route.task && <code>{route.task}</code>}
        </nav>
        <span role="status" class={`link-state ${state === "live" ? "good" : "warn"}`}>
          {state === "live" ? "Live" : state === "connecting" ? "Connecting…" : "Reconnecting…"}
        </span>
        {caller && (
          <span class="caller" title={`Team ${caller.team}, role ${caller.role}`}>
            {caller.name}
            {!mayAct && " (read-only)"}
          </span>
        )}
        <Button label="Keyboard shortcuts" icon="keys" look="bare" onClick={help} />
        <Button label="Switch theme" icon="theme" look="bare" onClick={switchTheme} />
        <Button label="Sign out" icon="leave" look="bare" onClick={signOut} />
        {mayAct && <Button label="New task" icon="plus" look="primary" onClick={create} />}
      </header>
      {route.task === undefined ? (
        <TaskList key={route.before} before={route.before} />
      ) : (
        <TaskPage key={route.task} route={route} />
      )}
      {dialog === "new" && <NewTask onClose={close} />}
      {dialog === "keys" && (
        <Dialog title="Keyboard shortcuts" onClose={close}>
          <dl class="keys">
            {KEYS.map(([keys, effect]) => (
              <div key={effect}>
                <dt>
                  {keys.map((key) => (
                    <kbd key={key}>{key}</kbd>
                  ))}
                </dt>
                <dd>{effect}</dd>
              </div>
            ))}
          </dl>
        </Dialog>
      )}
    </>
  );
}
