import { render } from "preact";

import { App } from "./app/App";
import { serverBackend } from "./data/backend";
import { offlineBackend } from "./data/offline";
import { BackendContext } from "./data/useAnswer";

const packed = document.getElementById("answers")?.textContent;

render(
  <BackendContext.Provider value={packed ? offlineBackend(packed) : serverBackend()}>
    <App />
  </BackendContext.Provider>,
  document.getElementById("app") ?? document.body,
);
