// The small pieces that every page is made of.

import type { ComponentChildren, VNode } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import type { Diff } from "../model/diff";
import { printable } from "../model/format";
import { toneOf } from "../model/steps";

const ICONS = {
  plus: "M8 3v10M3 8h10",
  close: "M4 4l8 8M12 4l-8 8",
  chevron: "M6 4l4 4-4 4",
  stop: "M4 4h8v8H4z",
  play: "M5 3l8 5-8 5z",
  send: "M8 13V3M3.5 7.5L8 3l4.5 4.5",
  download: "M8 2v8M4.5 7L8 10.5 11.5 7M3 13.5h10",
  fork: "M4 2v8.5a1.75 1.75 0 1 0 .01 0M12 5.5a1.75 1.75 0 1 0-.01 0c0 4-2.5 6.75-6.24 6.75",
  theme: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2zv12M8 5.5l3.5-2M8 8.5l5.5-3M8 11.5l6-3.3",
  keys: "M1.5 4h13v8h-13zM5 9.5h6M4.5 6.5h.01M8 6.5h.01M11.5 6.5h.01",
  leave: "M6.5 2.5h-4v11h4M6 8h8M11 5l3 3-3 3",
};

export function Icon({ name }: { name: keyof typeof ICONS }): VNode {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={ICONS[name]} />
    </svg>
  );
}

interface ButtonProps {
  label: string;
  icon?: keyof typeof ICONS;
  /** `bare` shows the icon alone. */
  look?: "primary" | "danger" | "bare" | "link";
  disabled?: boolean;
  /** Without it, the button submits its form. */
  onClick?: () => void;
}

export function Button({ label, icon, look, ...rest }: ButtonProps): VNode {
  const name = look === "bare" ? label : undefined;
  const type = rest.onClick ? "button" : "submit";
  return (
    <button type={type} class={`button ${look ?? ""}`} title={name} aria-label={name} {...rest}>
      {icon && <Icon name={icon} />}
      {!name && label}
    </button>
  );
}

export function Status({ of, label }: { of: string; label?: string }): VNode {
  return <span class={`status ${toneOf(of)}`}>{label ?? of}</span>;
}

export function DiffSize({ diff }: { diff: Diff }): VNode {
  return (
    <span class="diff-size">
      <ins>+{diff.added}</ins> <del>−{diff.removed}</del>
    </span>
  );
}

export function Problem({ message }: { message: string | null | undefined }): VNode | null {
  if (!message) return null;
  const parts = printable(message).split(/`([^`]+)`/);
  return (
    <p class="problem" role="alert">
      {parts.map((part, index) => (index % 2 ? <code key={part}>{part}</code> : part))}
    </p>
  );
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }): VNode {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children}
    </div>
  );
}

interface DialogProps {
  title: string;
  onClose: () => void;
  children: ComponentChildren;
}

/** A modal dialog, which is open for as long as it is drawn. */
export function Dialog({ title, onClose, children }: DialogProps): VNode {
  const [dialog, heading] = [useRef<HTMLDialogElement>(null), useId()];
  useLayoutEffect(() => dialog.current?.showModal(), [dialog]);
  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby={heading}>
      <h2 id={heading}>{title}</h2>
      {children}
      <Button label="Close" icon="close" look="bare" onClick={() => dialog.current?.close()} />
    </dialog>
  );
}

/** Submits a text area's form on Ctrl+Enter or ⌘+Enter, and leaves the area on Escape. */
export function textAreaKeys(event: KeyboardEvent & { currentTarget: HTMLTextAreaElement }): void {
  if (event.key === "Escape") event.currentTarget.blur();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.currentTarget.form?.requestSubmit();
  }
}
