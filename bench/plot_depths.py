#!/usr/bin/env python3
"""Draw decode speed against depth from gpu.py's figures. Needs: pip install matplotlib

bench/plot_depths.py results.json docs/depths.png
"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    rows = json.loads(Path(sys.argv[1]).read_text())
    models = list(dict.fromkeys(row["model"] for row in rows))
    figure, plots = pyplot.subplots(1, len(models), figsize=(4 * len(models), 3.4), squeeze=False)
    lines = [
        ("depths", "lazaret", "Lazaret"),
        ("depths", "decode_split off", "decode_split off"),
        ("single", "b9222", "llama.cpp b9222"),
    ]
    for plot, model in zip(plots[0], models, strict=True):
        for measure, key, label in lines:
            own = [r for r in rows if (r["model"], r["measure"]) == (model, measure) and key in r]
            points = [(r["depth"], r[key]) for r in own if r.get("test", "tg") == "tg"]
            style = "-" if key == "lazaret" else ".-"
            plot.plot([x for x, _ in points], [y for _, y in points], style, label=label)
        plot.set_xscale("function", functions=(lambda x: abs(x) ** 0.5, lambda x: x**2))
        plot.set_xticks([0, 2000, 4800, 16384, 32768])
        plot.set(title=model, xlabel="depth (square-root scale)", xlim=(0, None), ylim=(0, None))
        plot.grid(alpha=0.3)
    plots[0][0].set_ylabel("tokens a second")
    figure.legend(*plots[0][0].get_legend_handles_labels(), loc="lower center", ncols=len(lines))
    figure.tight_layout(rect=(0, 0.08, 1, 1))
    figure.savefig(sys.argv[2], dpi=90)


if __name__ == "__main__":
    main()
