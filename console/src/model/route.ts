// Every view has an address. It is in the fragment, which the server never sees.

export const TABS = ["timeline", "changes", "network", "audit"] as const;
export type Tab = (typeof TABS)[number];

export interface TaskRoute {
  task: string;
  tab: Tab;
  /** The timeline's step as its `seq`, or the worker whose changes show. */
  item?: string | undefined;
}

export interface ListRoute {
  task?: undefined;
  /** The page of tasks that are older than this one. */
  before?: string | undefined;
}

export type Route = TaskRoute | ListRoute;

export function parseRoute(hash: string): Route {
  const [, page, task, tab, item] = hash.split("/");
  if (page !== "tasks" || !task) return { before: page === "before" ? task : undefined };
  return { task, tab: TABS.find((it) => it === tab) ?? "timeline", item: item || undefined };
}

export function href(route: Route): string {
  if (route.task === undefined) return route.before ? `#/before/${route.before}` : "#/";
  const { task, tab, item } = route;
  return `#/tasks/${task}${item ? `/${tab}/${item}` : tab === "timeline" ? "" : `/${tab}`}`;
}

export function taskHref(task: string, tab: Tab = "timeline", item?: string | number): string {
  return href({ task, tab, item: item?.toString() });
}
