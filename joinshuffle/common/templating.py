"""All HTML comes from Jinja templates. Jinja escapes every value, so users' text stays text."""

import functools

from dask.utils import format_bytes, format_time
from jinja2 import Environment, PackageLoader, StrictUndefined


def render(package: str, template: str, /, **values: object) -> str:
    """Fills in a file from the folder `templates` of a package."""
    return _environment(package).get_template(template).render(values).strip()


@functools.cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=PackageLoader(package), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(bytes=format_bytes, time=format_time, number="{:,.0f}".format)
    return environment
