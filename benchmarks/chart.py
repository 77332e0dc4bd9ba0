"""The chart in docs/performance.md."""

import matplotlib.pyplot as plt


def draw(rows, path):
    """`rows` are (title, ratio, target)."""
    titles, ratios, targets = zip(*reversed(rows), strict=True)
    with plt.rc_context({"svg.fonttype": "none", "font.size": 9}):
        figure, axes = plt.subplots(figsize=(8.5, 4.2), layout="constrained")
        axes.barh(
            titles,
            ratios,
            height=0.6,
            color=["#2a7f62" if each <= 1 else "#c9862b" for each in ratios],
        )
        for title, ratio, target in rows:
            clear_of_all = max(ratio, target, 1) + 0.08
            axes.text(clear_of_all, title, f"{ratio:.2f}", verticalalignment="center")
        axes.scatter(targets, titles, marker="|", s=260, color="black", label="target", zorder=3)
        axes.axvline(1, color="grey", linestyle=":", label="as fast as the peer")
        axes.set_xlabel("sessionkit's time over the peer's (shorter is better)")
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
        figure.savefig(path, metadata={"Date": None} if str(path).endswith(".svg") else None)
