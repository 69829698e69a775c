// JSON-RPC over a WebSocket that comes back by itself, and takes up its subscriptions where they
// left off.

import type { Delta, Ended, Event, Fault, Identity, Protocol } from "#protocol";
import { Observable } from "../model/observable";
import { bytesOf, Http, Unauthenticated } from "./http";

type Methods = Protocol["methods"];

type Incoming =
  | { method?: undefined; id: number; result?: unknown; error?: Fault }
  | { method: "event"; params: Event | Delta }
  | { method: "subscription.ended"; params: Ended };

/** Takes one task's events. */
export interface Follower {
  /** The last event that it has. */
  readonly seq: number;
  take(item: Event | Delta): void;
  fail(message: string): void;
}

const RETRY_MS = { first: 250, most: 5000 };
/** A page cannot see the server's pings, so it asks for a sign of life this often. */
const HEARTBEAT_MS = 15_000;

export class Connection extends Observable {
  readonly http: Http;
  state: "connecting" | "live" | "reconnecting" | "refused" = "connecting";
  caller: Identity | undefined;

  private socket: WebSocket | undefined;
  private closed = false;
  private failures = 0;
  private heard = false;
  private heartbeat: number | undefined;
  private lastId = 0;
  private readonly calls = new Map<number, (result: unknown, error?: string) => void>();
  private readonly followers = new Map<string, Follower>();

  constructor(private readonly token: string) {
    super();
    this.http = new Http(token);
    void this.open();
  }

  get mayAct(): boolean {
    return this.caller !== undefined && this.caller.role !== "observe";
  }

  call<M extends keyof Methods>(
    method: M,
    params: Methods[M]["params"],
  ): Promise<Methods[M]["result"]> {
    return new Promise((resolve, reject) => {
      if (this.state !== "live") throw new Error("the server cannot be reached");
      const id = ++this.lastId;
      this.calls.set(id, (result, error) =>
        error === undefined ? resolve(result as Methods[M]["result"]) : reject(new Error(error)),
      );
      this.socket?.send(JSON.stringify({ jsonrpc: "2.0", id, method, params }));
    });
  }

  /** Feeds `follower` until the function that this returns is called. */
  follow(task: string, follower: Follower): () => void {
    this.followers.set(task, follower);
    this.subscribe(task, follower);
    return () => {
      this.followers.delete(task);
      this.call("task.unsubscribe", { task }).catch(() => {});
    };
  }

  close(): void {
    this.closed = true;
    this.drop();
  }

  private async open(): Promise<void> {
    try {
      // A WebSocket does not say why it failed, and this does.
      this.caller = await this.http.caller();
    } catch (error) {
      return error instanceof Unauthenticated ? this.enter("refused") : this.drop();
    }
    if (this.closed) return;
    const url = new URL("v1/ws", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    const hex = bytesOf(this.token).map((byte) => byte.toString(16).padStart(2, "0"));
    const socket = new WebSocket(url, ["skep.v1", `skep.token.${hex.join("")}`]);
    socket.onmessage = ({ data }) => this.receive(JSON.parse(data));
    socket.onclose = () => this.drop();
    socket.onopen = () => {
      [this.failures, this.heard] = [0, true];
      this.enter("live");
      for (const [task, follower] of this.followers) this.subscribe(task, follower);
    };
    [this.socket, this.heard] = [socket, false];
    this.heartbeat = setInterval(() => this.beat(), HEARTBEAT_MS);
  }

  private beat(): void {
    if (this.heard) this.call("task.list", { limit: 1 }).catch(() => {});
    else this.drop();
    this.heard = false;
  }

  private drop(): void {
    clearInterval(this.heartbeat);
    if (this.socket) {
      this.socket.onclose = this.socket.onmessage = null;
      this.socket.close();
    }
    this.enter("reconnecting");
    for (const settle of this.calls.values()) {
      settle(undefined, "the connection was lost before the server answered");
    }
    this.calls.clear();
    const wait = Math.min(RETRY_MS.first * 2 ** this.failures++, RETRY_MS.most);
    if (!this.closed) setTimeout(() => this.open(), wait * (0.5 + Math.random() / 2));
  }

  private enter(state: Connection["state"]): void {
    this.state = state;
    this.changed();
  }

  private subscribe(task: string, follower: Follower): void {
    if (this.state !== "live") return;
    this.call("task.subscribe", { task, after: follower.seq }).catch((error: Error) => {
      if (this.state === "live") follower.fail(error.message);
    });
  }

  private receive(message: Incoming): void {
    this.heard = true;
    if (message.method === "event") {
      this.followers.get(message.params.task)?.take(message.params);
    } else if (message.method === "subscription.ended") {
      this.followers.get(message.params.task)?.fail(message.params.error.message);
    } else {
      this.calls.get(message.id)?.(message.result, message.error?.message);
      this.calls.delete(message.id);
    }
  }
}
