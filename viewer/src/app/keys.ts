import { useLayoutEffect } from "preact/hooks";

/** Listens on the whole page, except while the user types a search or a dialog is open. */
export function useKeys(keys: Record<string, (event: KeyboardEvent) => void>): void {
  useLayoutEffect(() => {
    const listen = (event: KeyboardEvent) => {
      const isElsewhere = (event.target as Element).closest("input, dialog");
      if (isElsewhere || event.ctrlKey || event.metaKey || event.altKey) return;
      const action = keys[event.key] ?? keys[event.key.toLowerCase()];
      if (!action || event.defaultPrevented) return;
      event.preventDefault();
      action(event);
    };
    addEventListener("keydown", listen);
    return () => removeEventListener("keydown", listen);
  });
}
