"""Certifies, by the search in search.pyx, digits that crown alone leaves open."""

import sys

import numpy as np

import outerbound as ob
from outerbound import demo, embedding

embedding.load_library()
from search import Search  # noqa: E402

EPS = 0.1
net = ob.load(demo.MODEL)
images, labels = demo.draw_digits(100, seed=0)
x = images.reshape(len(images), -1) / 255
box = ob.Box(np.maximum(x - EPS, 0), np.minimum(x + EPS, 1))
undecided = np.flatnonzero(ob.certify(net, box, labels, method="crown").status == "unknown")

search = Search(embedding.capsule(net))
unit = np.eye(net.output_size)
proved = [
    i
    for i in undecided
    if all(
        search.prove(box.lower[i], box.upper[i], row)
        for row in np.delete(unit[labels[i]] - unit, labels[i], axis=0)
    )
]
print(f"{search.nodes} nodes certified {len(proved)} of the {len(undecided)} digits that crown left open")
sys.exit(0 if proved and not ob.attack(net, box, labels).found[proved].any() else 1)
