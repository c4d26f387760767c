"""The real master among model workers and clients, on a fake clock and a faulty network."""
