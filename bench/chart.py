"""Draws docs/performance.png from the table of steps in docs/performance.md. Needs matplotlib."""

from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).resolve().parent.parent / "docs"


def main():
    table = next(t for t in (DOCS / "performance.md").read_text().split("\n\n") if t.startswith("| Step, ms"))
    head, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
    rows = [row for row in rows if "without" not in row[0]]
    figure, axes = pyplot.subplots(1, len(head) - 1, figsize=(11, 3), sharey=True, layout="constrained")
    for column, axis in enumerate(axes, 1):
        colours = ["#c2571a" if "Gesso" in row[0] else "#9aa0a6" for row in rows]
        names = [row[0].replace("`", "") for row in rows]
        bars = axis.barh(names, [float(row[column] or 0) for row in rows], color=colours)
        axis.bar_label(bars, [row[column] for row in rows], padding=3)
        axis.set(title=head[column], xticks=[], xmargin=0.3)
        axis.tick_params(length=0)
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.suptitle("Milliseconds for a step on an H100: shorter is better")
    figure.savefig(DOCS / "performance.png", dpi=90)


if __name__ == "__main__":
    main()
