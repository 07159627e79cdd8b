"""Finds the living subclasses of a class."""


def all_subclasses(top: type) -> list[type]:
    """Return the class itself, and every living class below it."""
    found = {id(top): top}
    queue = [top]
    for kind in queue:  # It grows as classes are found.
        below: list[type] = type.__subclasses__(kind)
        queue += [found.setdefault(id(child), child) for child in below if id(child) not in found]
    return queue
