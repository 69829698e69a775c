// The page's address. It changes here at once and in the browser soon after, because browsers
// ignore a page that changes it as often as a held key repeats.

import { Observable } from "../model/observable";

const SETTLE_MS = 150;

class Address extends Observable {
  hash = location.hash;
  private timer: number | undefined;

  constructor() {
    super();
    addEventListener("hashchange", () => this.take(location.hash));
  }

  /** Goes there without adding to the browser's history. */
  replace(hash: string): void {
    this.take(hash);
    this.timer = setTimeout(() => history.replaceState(null, "", hash), SETTLE_MS);
  }

  private take(hash: string): void {
    clearTimeout(this.timer);
    this.hash = hash;
    this.changed();
  }
}

export const address = new Address();
