"""Sends the files of `report --export`: each one's name, and then its bytes."""

from . import Request, Send
from .export_figures import figures_of, render
from .export_tables import tables_of, to_latex, to_markdown


def run(content: Request, send: Send) -> None:
    files = {f"{name}.{kind}": render(figure, kind) for name, figure in figures_of(content) for kind in ("svg", "pdf")}
    for name, table in tables_of(content):
        files |= {f"{name}.tex": to_latex(table).encode(), f"{name}.md": to_markdown(table).encode()}
    for name, data in files.items():
        send(name.encode())
        send(data)
