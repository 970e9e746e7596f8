// The console's page. `link/` talks to the daemon, `shell/` is what surrounds every screen, and
// `parts/` is what the screens are made of. Each other folder is one screen.

import { render } from "preact";
import { followActivity } from "./link/activity.js";
import { connect } from "./link/connection.js";
import { html } from "./parts/html.js";
import { App } from "./shell/app.js";

followActivity();
connect({ start: true });
render(html`<${App} />`, document.body);
