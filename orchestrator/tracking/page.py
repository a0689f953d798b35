"""MLflow's own page, plus preferences that it has no settings for.

A release of MLflow that keeps them elsewhere ignores these, and shows its usual page.
"""

import json
from pathlib import Path
from string import Template

from mlflow.server import app

SCRIPT = Template("""<script>
for (const [key, value] of Object.entries($preferences))
  if (localStorage.getItem(key) === null) localStorage.setItem(key, JSON.stringify(value));

// An open page asks for new points every 30 s. Make that 5 s.
for (const name of ["setTimeout", "setInterval"]) {
  const start = window[name];
  window[name] = (task, wait, ...rest) =>
    start(task, wait === 30000 && !/abort/.test(task) ? 5000 : wait, ...rest);
}
</script>""")


def index_page(columns: dict[str, tuple[str, ...]]) -> str:
    """`columns` are those that each experiment, by id, shows until the user chooses others."""
    preferences: dict[str, object] = {"mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True}
    for experiment_id, names in columns.items():
        key = f'MLflowLocalStorage-1.1-ExperimentPage-["{experiment_id}"]-ReactComponentState'
        preferences[key] = {"selectedColumns": names}
    script = SCRIPT.substitute(preferences=json.dumps(preferences))
    index = Path(str(app.static_folder), "index.html").read_text()
    return index.replace("</head>", f"{script}</head>")
