"""Shows whether lanes may share a process, which they may while their only state is generators.

`audit.py` follows all that a loader's code can reach, once, in the template. `watch.py` then checks
after each batch that none of it has changed. Any doubt keeps a lane in a process of its own.
"""
