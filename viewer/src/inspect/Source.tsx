// The text around one of the user's lines, with bytes beside each line.

import type { JSX } from "preact";

import { useViewModel } from "../app/model";
import { backend } from "../data/backend";
import type * as Data from "../data/types";
import { useAnswer } from "../data/useAnswer";
import { Location, Size } from "../ui/figures";

/** Shows nothing where there is no such line, or an export has no text for it. */
export function Source({ line: key }: { line: Data.Key }): JSX.Element {
  const model = useViewModel();
  const { value, isLoading } = useAnswer({ ask: "source", ...model.about, when: model.when, key });
  return (
    <div class="source" aria-busy={isLoading}>
      {value?.text ? (
        <Text source={value} text={value.text} words={model.whenWords} />
      ) : (
        value &&
        backend.live && (
          <p class="dim">
            To see the text of <Location path={value.file} line={value.line} />, name its folder
            with <code>--source</code>.
          </p>
        )
      )}
    </div>
  );
}

function Text(props: { source: Data.Source; text: Data.SourceText; words: string }) {
  const { source, text } = props;
  const indents = text.lines.map(({ text }) => text.search(/\S/)).filter((at) => at >= 0);
  const indent = Math.min(...indents);
  const isShort = text.first_line + text.lines.length <= source.line;
  return (
    <>
      <h3>
        <Location path={text.path} /> with the bytes {props.words}
      </h3>
      {(text.is_newer || isShort) && (
        <p class="doubt">
          {isShort
            ? "This file is too short to be the one that ran."
            : "This file is newer than the recording, so its lines may have moved."}
        </p>
      )}
      <div class="listing" tabIndex={0}>
        <table aria-label="Source">
          {text.lines.map(({ text: words, bytes, called_bytes: called }, at) => (
            <tr aria-current={text.first_line + at === source.line}>
              <td class="figure">
                {bytes > 0 ? (
                  <b>
                    <Size bytes={bytes} />
                  </b>
                ) : (
                  called > 0 && (
                    <span class="dim called" title="In the functions that this line calls">
                      <Size bytes={called} />
                    </span>
                  )
                )}
              </td>
              <td class="figure dim">{text.first_line + at}</td>
              <td class="code">{words.slice(indent)}</td>
            </tr>
          ))}
        </table>
      </div>
    </>
  );
}
