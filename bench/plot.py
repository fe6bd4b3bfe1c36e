"""The README's picture."""

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

NAMES = {"libmf": "LIBMF", "cornac": "Cornac", "surprise": "Surprise"}


def draw_curves(results, path):
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="seconds to fit", ylabel="test RMSE")
    for who in dict.fromkeys(result["who"] for result in results):
        points = [(each["seconds"], each["rmse"]) for each in results if each["who"] == who]
        style = {"linewidth": 2.5} if who.startswith("fastrec") else {"linestyle": "--"}
        axes.plot(*zip(*points, strict=True), marker="o", label=NAMES.get(who, who), **style)
    axes.set_title("MovieLens 1M, 20 factors, two threads; a point for each number of epochs")
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)
