"""Markdown tables, printed a row at a time so that a long run shows its progress."""


def print_row(*cells: str | float) -> None:
    print("|", " | ".join(_format(cell) for cell in cells), "|", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))


def _format(cell: str | float) -> str:
    if isinstance(cell, str):
        return cell
    return f"{cell:,.0f}" if isinstance(cell, int) or cell >= 100 else f"{cell:.3g}"
