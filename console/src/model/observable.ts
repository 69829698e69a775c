/** Something that changes in place, and says when. */
export class Observable {
  /** Grows with every change. */
  version = 0;
  private readonly watchers = new Set<() => void>();

  /** Calls `watcher` at each change, until the function that this returns is called. */
  watch(watcher: () => void): () => void {
    this.watchers.add(watcher);
    return () => this.watchers.delete(watcher);
  }

  protected changed(): void {
    this.version++;
    for (const watcher of this.watchers) watcher();
  }
}
