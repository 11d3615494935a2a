"""The page's text and tables as HTML. Jinja escapes every value, so users' text stays text."""

from typing import Any

from dask.utils import format_bytes, format_time
from jinja2 import Environment, StrictUndefined

STYLE = """
:host { font-size: 13px; }
.bk-clearfix { display: block !important; width: 100%; overflow-wrap: anywhere; }
h3 { margin: 8px 0 4px; font-size: 15px; }
p { margin: 4px 0; }
pre { margin: 0; padding: 8px; max-height: 260px; overflow: auto; white-space: pre-wrap; background: #f0f0f0; }
.tree { white-space: pre; }
.rows { max-height: 300px; overflow: auto; }
table { width: 100%; border-collapse: collapse; }
th, td { padding: 3px 8px; text-align: left; border-bottom: 1px solid #ddd; }
th, .number { white-space: nowrap; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
.shown { background: #e3ecf6; }
.state { padding: 2px 8px; border-radius: 4px; color: white; background: #666; }
.running { background: #2f6cad; }
.finished { background: #2e7d46; }
.failed { background: #b3261e; }
.problem { padding: 6px 10px; border-left: 4px solid #e4572e; background: #fdeee9; }
"""

_MACROS = """
{% macro bar(value, most, text) %}
<td class="number" style="background: linear-gradient(to right, #c6d8ec {{ 100 * value // (most or 1) }}%, #0000 0)">
{{- text }}</td>
{% endmacro %}
{% macro left_out(count, what) %}{% if count %}<p>{{ count|number }} {{ what }} are not shown.</p>{% endif %}
{% endmacro %}
"""

_SECTIONS = {
    "status": """
<h3>Query {{ number }} <span class="state {{ state }}">{{ state }}</span> {{ seconds|time }}</h3>
{% if state == "lost" %}<p class="problem">Its client has stopped reporting. These are its last figures.</p>{% endif %}
{% if error %}<p class="problem">{{ error }}</p>{% endif %}
{% for finding in findings %}
<p class="problem">{{ finding.message }} Try: <code>{{ finding.suggestion }}</code></p>
{% endfor %}
{{ left_out(omitted.findings, "more findings") }}
""",
    "sql": "<h3>Query</h3><pre>{{ sql or 'This query was not written in SQL.' }}</pre>",
    "plan": "<h3>Plan</h3><pre class='tree'>{{ plan }}</pre>",
    "joins": """
<h3>Joins</h3>
{% if joins %}
<div class="rows"><table>
<tr><th>Join<th>Method
{% for name in ["Partitions", "Probe rows", "Build rows", "Output rows", "Skew (0-100)", "Spilled"] %}
<th class="number">{{ name }}
{% endfor %}
{% for join in joins %}
<tr class="{{ 'shown' if join.number == shown }}">
<td>{{ join.number }}. {{ join.title }}<td>{{ join.method }}
{% for count in [join.partitions, join.probe_rows, join.build_rows, join.output_rows] %}
<td class="number">{{ count|number }}
{% endfor %}
{{ bar(join.skew, 100, join.skew|number) }}<td class="number">{{ join.spilled_bytes|bytes }}
{% endfor %}
</table></div>
{{ left_out(omitted.joins, "joins with less skew") }}
{% else %}<p>This query has no joins.</p>{% endif %}
""",
    "hot_keys": """
<h3>Hot keys</h3>
{% if hot_keys %}
<div class="rows"><table>
<tr><th>Key<th>Side<th class="number">Rows (about)<th>Treatment
{% for hot in hot_keys %}
<tr><td>{{ hot.key }}<td>{{ hot.side }}{{ bar(hot.rows, hot_keys[0].rows, hot.rows|number) }}
<td>{{ "split over all tasks" if hot.split else "left in one task" }}
{% endfor %}
</table></div>
{% else %}<p>None seen.</p>{% endif %}
""",
    "changes": """
<h3>Changed at run time</h3>
{% for change in changes %}<p>{{ change }}</p>{% else %}<p>Nothing.</p>{% endfor %}
""",
    "stages": """
<h3>Stages</h3>
{{ left_out(omitted.stages, "earlier stages") }}
<div class="rows"><table>
<tr><th>Stage<th class="number" style="width: 40%">Tasks done
{% for stage in stages %}
<tr><td>{{ stage.name }}{{ bar(stage.done, stage.tasks, stage.done|number ~ " of " ~ stage.tasks|number) }}
{% endfor %}
</table></div>
""",
    "workers": """
<h3>Workers</h3>
<div class="rows"><table>
<tr><th>Worker<th class="number">Sent<th class="number">Received<th class="number">Spilled
{% for worker in workers %}
<tr><td>{{ worker.address }}
{% for name in ["sent_bytes", "received_bytes", "spilled_bytes"] %}
{{ bar(worker[name], workers|map(attribute=name)|max, worker[name]|bytes) }}
{% endfor %}
{% endfor %}
</table></div>
{{ left_out(omitted.workers, "less busy workers") }}
""",
}

_environment = Environment(autoescape=True, undefined=StrictUndefined)
_environment.filters.update(bytes=format_bytes, time=format_time, number="{:,.0f}".format)
_TEMPLATES = {name: _environment.from_string(_MACROS + source) for name, source in _SECTIONS.items()}


def render(section: str, values: dict[str, Any]) -> str:
    return _TEMPLATES[section].render(values).strip()
