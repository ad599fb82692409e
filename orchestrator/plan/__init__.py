"""A sweep's trials before any is trained: their ids, costs and resources."""
