"""A task set drafted from data files, with a choice left open wherever they do not settle a key."""
