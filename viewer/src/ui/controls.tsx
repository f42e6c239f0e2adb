import type { JSX } from "preact";

interface Choice<T> {
  label: string;
  value: T;
  options: [T, string][];
  onChange: (value: T) => void;
}

export function Picker<T extends string | number>(props: Choice<T>): JSX.Element {
  const { label, value, options, onChange } = props;
  const choose = (select: HTMLSelectElement) => {
    const chosen = options[select.selectedIndex];
    if (chosen) onChange(chosen[0]);
  };
  return (
    <label class="picker">
      <span>{label}</span>
      <select aria-label={label} value={value} onChange={(event) => choose(event.currentTarget)}>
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
      {props.options.map(([option, text]) => (
        <button aria-pressed={option === props.value} onClick={() => props.onChange(option)}>
          {text}
        </button>
      ))}
    </div>
  );
}
