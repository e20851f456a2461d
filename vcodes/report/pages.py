"""Filling in a page, and writing it without losing a file that is not ours."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from vcodes.errors import InputError
from vcodes.wording import in_units

MARK = "<!-- written by vcodes -->\n"


def require_page(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is the page, so give a name that ends in .html, not {path}")
    require_ours(path)


def require_ours(path: Path) -> None:
    if path.exists() and MARK.encode().strip() not in path.read_bytes()[:100]:
        raise InputError(f"vcodes did not write {path}, which would be lost. Choose another --out.")


def write_page(path: Path, template: str, **values: Any) -> None:
    pages = Environment(
        loader=PackageLoader("vcodes.report", ""), autoescape=True, undefined=StrictUndefined
    )
    pages.filters |= {
        "base64": lambda data: b64encode(data).decode(),
        "in_units": in_units,
        "grouped": "{:,.0f}".format,
    }
    text = pages.get_template(template).render(values)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
