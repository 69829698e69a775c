// How views follow the connection, the clock and the keyboard.

import { createContext } from "preact";
import { useContext, useEffect, useLayoutEffect, useReducer, useRef, useState } from "preact/hooks";
import type { Connection } from "../api/connection";
import type { Observable } from "../model/observable";

export const ConnectionContext = createContext<Connection | undefined>(undefined);

export function useRedraw(): () => void {
  const [, redraw] = useReducer<number, void>((times) => times + 1, 0);
  return redraw;
}

/** Draws again when `source` changes, but once a frame at most. */
export function useWatch(source: Observable): void {
  const redraw = useRedraw();
  useLayoutEffect(() => {
    let frame = 0;
    const unwatch = source.watch(() => {
      frame ||= requestAnimationFrame(() => {
        frame = 0;
        redraw();
      });
    });
    return () => {
      unwatch();
      cancelAnimationFrame(frame);
    };
  }, [source, redraw]);
}

export function useConnection(): Connection {
  const connection = useContext(ConnectionContext);
  if (!connection) throw new Error("this view needs a connection");
  useWatch(connection);
  return connection;
}

/** The server's time. It draws again every `ms`, unless that is unset. */
export function useNow(ms: number | undefined): number {
  const redraw = useRedraw();
  useEffect(() => {
    const timer = ms && setInterval(redraw, ms);
    return () => clearInterval(timer);
  }, [ms, redraw]);
  return useConnection().http.now();
}

export interface Loaded<T> {
  value?: T | undefined;
  error?: string | undefined;
}

/** Loads again when `key` changes, after a reconnection, and `every` so many ms if that is set. */
export function useLoad<T>(load: () => Promise<T>, key: unknown, every?: number): Loaded<T> {
  const connection = useConnection();
  const [loaded, setLoaded] = useState<Loaded<T>>({});
  const live = connection.state === "live";
  useEffect(() => {
    let [wanted, timer] = [true, 0];
    const run = async (): Promise<void> => {
      const result: Loaded<T> = await load().then(
        (value) => ({ value }),
        (error: Error) => ({ error: error.message }),
      );
      if (!wanted || connection.state !== "live") return;
      setLoaded(({ value }) => ({ value, ...result }));
      if (every) timer = setTimeout(run, every);
    };
    if (live) void run();
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [key, live]);
  return loaded;
}

export interface Action {
  busy: boolean;
  error: string | undefined;
  /** Does `work`, unless some is under way. */
  run(work: () => Promise<unknown>): void;
}

/** What a button sets off, with its progress and its failure. */
export function useAction(): Action {
  const [{ busy, error }, setState] = useState<{ busy: boolean; error?: string }>({ busy: false });
  const run = (work: () => Promise<unknown>): void => {
    if (busy) return;
    setState({ busy: true });
    work().then(
      () => setState({ busy: false }),
      ({ message }: Error) => setState({ busy: false, error: message }),
    );
  };
  return { busy, error, run };
}

/** Single keys that work wherever no text is being typed and no dialog is open. */
export function useKeys(keys: Record<string, () => void>): void {
  const current = useRef(keys);
  current.current = keys;
  useLayoutEffect(() => {
    const press = (event: KeyboardEvent): void => {
      const typing =
        event.target instanceof Element && event.target.matches("input, select, textarea");
      const act = current.current[event.key];
      if (!act || typing || event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.defaultPrevented || document.querySelector("dialog[open]")) return;
      event.preventDefault();
      act();
    };
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  }, []);
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · Skep`;
  }, [title]);
}
