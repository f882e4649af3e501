"""The compiled loops of the CPU kernel, which compute one frame in each lane of a vector."""
