"""The master: membership, placement and names. Private."""
