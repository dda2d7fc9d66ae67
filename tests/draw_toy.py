"""Draws the picture in docs/method.md: `python tests/draw_toy.py docs/boundary.png`."""

import sys

import torch
from matplotlib.figure import Figure

from ood_guard_training.poem.objectives import energy
from toy import Toy

SHOWN = 1, 2, 4, 8


def main(file):
    figure = Figure(figsize=(9, 4.8), dpi=110, layout="constrained")
    line = torch.linspace(-8, 8, 160)
    plane = torch.cartesian_prod(line, line)
    for row, miner in zip(figure.subplots(2, len(SHOWN)), ("thompson", "random"), strict=True):
        toy = Toy(miner)
        valid, panels = toy.points[toy.roles.valid], dict(zip(SHOWN, row, strict=True))
        row[0].set_ylabel(miner)
        for number, epoch in enumerate(toy.epochs, 1):
            if axes := panels.get(number):
                with torch.no_grad():
                    field, own = (energy(toy.network(points)) for points in (plane, valid))
                axes.scatter(*valid.T, s=3, color="#1f66c1")
                axes.scatter(*toy.points[epoch.mined[:, 0]].T, s=4, color="#e0662b")
                contour = line, line, field.view(160, 160).T, [own.quantile(0.95)]
                axes.contour(*contour, colors="#1c2430", linewidths=1, linestyles="solid")
                axes.set(title=f"Epoch {number}", xticks=[], yticks=[], aspect=1)
    figure.savefig(file)


if __name__ == "__main__":
    main(sys.argv[1])
