"""What processes say to each other, and how the bytes travel. Private."""
