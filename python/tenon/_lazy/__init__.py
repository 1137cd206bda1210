"""Gathering ops, and running them as plans. docs/python-training.md describes what users see.

| File | Holds |
| --- | --- |
| engine | An open device list, and the places where values lie |
| state | What each thread is gathering, and its modes |
| node | One op with its operands, or a value. Its result never changes |
| flush | Turning the nodes that tensors wait for into one run |
| program | The instructions of such a run, and the cache of their plans |
| trace | The runs of one call of a compiled function, to repeat without its Python |
| variables | What such a function reads from its closure and its module |
"""
