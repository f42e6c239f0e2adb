import { createContext } from "preact";
import { useEffect, useState } from "preact/hooks";

type Name = "light" | "dark";

export interface Theme {
  name: Name;
  toggle(): void;
}

export const ThemeContext = createContext<Theme>({ name: "light", toggle: () => undefined });

const KEY = "floodmark-theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

/** Storage can be forbidden, and then a choice lasts only as long as the page. */
function withStorage<T>(use: (storage: Storage) => T): T | undefined {
  try {
    return use(localStorage);
  } catch {
    return undefined;
  }
}

/** Follows the system until the user chooses. */
export function useTheme(): Theme {
  const [chosen, choose] = useState(() => withStorage((storage) => storage.getItem(KEY)));
  const [isSystemDark, setSystemDark] = useState(prefersDark.matches);
  useEffect(() => {
    prefersDark.onchange = (event) => setSystemDark(event.matches);
  }, []);
  const name = (chosen ? chosen === "dark" : isSystemDark) ? "dark" : "light";
  // Set while rendering, so that canvases find the new colours when they draw.
  document.documentElement.dataset.theme = name;
  const toggle = () => {
    const other = name === "dark" ? "light" : "dark";
    withStorage((storage) => storage.setItem(KEY, other));
    choose(other);
  };
  return { name, toggle };
}
