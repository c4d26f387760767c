"""The messages that processes exchange. None of them is read with pickle. Private."""
