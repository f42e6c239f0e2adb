import type { JSX } from "preact";

interface Choice<T> {
  label: string;
  value: T;
  /** Each a value with its text, or a value that is its own text. */
  options: ([T, string] | T)[];
  onChange: (value: T) => void;
}

function withText<T>(option: [T, string] | T): [T, string] {
  return Array.isArray(option) ? option : [option, String(option)];
}

export function Picker<T extends string | number>(props: Choice<T>): JSX.Element {
  const { label, value, onChange } = props;
  const options = props.options.map(withText);
  const choose = (select: HTMLSelectElement) => {
    const chosen = options[select.selectedIndex];
    if (chosen) onChange(chosen[0]);
  };
  return (
    <label class="picker">
      <span class="dim">{label}</span>
      <select
        aria-label={label}
        title={options.find(([option]) => option === value)?.[1]}
        value={value}
        onChange={(event) => choose(event.currentTarget)}
        // Letters are the page's keys, and must not jump to the option that starts with one.
        onKeyPress={(event) => /^\S$/.test(event.key) && event.preventDefault()}
      >
        {options.map(([option, text]) => (
          <option key={option} value={option}>
            {text}
          </option>
        ))}
      </select>
    </label>
  );
}

export function Segmented<T extends string>(props: Choice<T> & { class?: string }): JSX.Element {
  return (
    <div class={props.class ?? "segmented"} role="group" aria-label={props.label}>
      {props.options.map(withText).map(([option, text]) => (
        <button aria-pressed={option === props.value} onClick={() => props.onChange(option)}>
          {text}
        </button>
      ))}
    </div>
  );
}
