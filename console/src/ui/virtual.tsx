// A long list of which only the rows in view exist.

import {
  elementScroll,
  observeElementOffset,
  observeElementRect,
  Virtualizer,
  type VirtualizerOptions,
} from "@tanstack/virtual-core";
import type { ComponentChild, VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useRedraw } from "./hooks";

interface Props {
  label: string;
  count: number;
  /** A row's usual height. Each is measured once it shows. */
  height: number;
  row: (index: number) => ComponentChild;
  /** Whether it starts at the end, and stays there until the user scrolls away. */
  follows?: boolean;
  /** A row that is brought into view whenever `key` changes. */
  reveal?: { key: unknown; index: number; align: "auto" | "start" } | undefined;
  /** For a list that takes the focus in its rows' place. */
  tree?: { active: string | undefined; onKeyDown: (event: KeyboardEvent) => void };
}

/** Holds a growing list at its end. Scrolling up lets go, and reaching the end takes hold again. */
class Tail {
  held = true;
  private top = 0;

  keep(element: HTMLElement): void {
    const gap = element.scrollHeight - element.clientHeight - element.scrollTop;
    if (gap < 2) this.held = true;
    else if (element.scrollTop < this.top) this.held = false;
    if (this.held) element.scrollTop = element.scrollHeight;
    this.top = element.scrollTop;
  }
}

export function Virtual(props: Props): VNode {
  const { label, count, height, row, follows, reveal, tree } = props;
  const element = useRef<HTMLDivElement>(null);
  const redraw = useRedraw();
  const options: VirtualizerOptions<HTMLDivElement, HTMLDivElement> = {
    count,
    estimateSize: () => height,
    getScrollElement: () => element.current,
    observeElementRect,
    observeElementOffset,
    scrollToFn: elementScroll,
    onChange: () => redraw(),
    overscan: 6,
  };
  const [list] = useState(() => new Virtualizer(options));
  list.setOptions(options);
  useLayoutEffect(() => list._didMount(), [list]);
  useLayoutEffect(() => list._willUpdate());

  const [tail] = useState(() => new Tail());
  useLayoutEffect(() => {
    tail.held = !reveal;
    if (reveal) list.scrollToIndex(reveal.index, { align: reveal.align });
    else list.cancelScroll();
  }, [reveal?.key]);
  useLayoutEffect(() => {
    if (follows && element.current) tail.keep(element.current);
  });
  // The list's own corrections would look like the user's scrolling.
  list.shouldAdjustScrollPositionOnItemSizeChange = follows && tail.held ? () => false : undefined;
  const letGo = ({ target }: MouseEvent): void => {
    if ((target as Element).closest("button")) tail.held = false;
  };

  const items = list.getVirtualItems();
  const role = tree
    ? ({ role: "tree", "aria-activedescendant": tree.active, onKeyDown: tree.onKeyDown } as const)
    : ({ role: "region" } as const);
  return (
    <div
      ref={element}
      class="virtual"
      tabIndex={0}
      onClickCapture={letGo}
      {...{ ...role, "aria-label": label }}
    >
      <div style={{ height: `${list.getTotalSize()}px` }}>
        <div style={{ transform: `translateY(${items[0]?.start ?? 0}px)` }}>
          {items.map(({ index }) => (
            <div key={index} data-index={index} ref={list.measureElement}>
              {row(index)}
            </div>
          ))}
        </div>
      </div>
    </div>
  );
}
