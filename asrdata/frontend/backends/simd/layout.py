"""Features with the bins first."""

from asrdata.frontend.backends.simd.vectors import LANES, Floats, transpose_tile
from asrdata.runtime.jit import compiled


@compiled
def transpose_frames(features: Floats, out: Floats) -> None:
    """Copy (frames, bins) into the first columns of `out`. Both arrays must be contiguous."""
    frames, bins = features.shape
    if frames < LANES or bins < LANES:
        for frame in range(frames):
            for column in range(bins):
                out[column, frame] = features[frame, column]
        return
    width = out.shape[1]
    for first_bin in range(0, bins, LANES):
        for first_frame in range(0, frames, LANES):
            # The last tile of each axis may overlap the one before it.
            frame, column = min(first_frame, frames - LANES), min(first_bin, bins - LANES)
            transpose_tile(
                features, frame * bins + column, bins, out, column * width + frame, width
            )
