"""HTML pages from the templates that lie in a package."""

import jinja2


def render_template(package: str, name: str, /, **values: object) -> str:
    """Fill in a template. Every value is escaped, so users' text stays text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["number"] = "{:,}".format
    return environment.get_template(name, globals=values).render()
