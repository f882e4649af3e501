"""What a result's `plot` returns."""

import os
from dataclasses import dataclass

from asrdata.errors import UsageError
from asrdata.runtime.outputs import atomic_outputs
from asrdata.runtime.storage import PathLike


@dataclass(frozen=True, repr=False)
class Picture:
    """The chart that a result's `plot` returns. It shows in a notebook, and can be saved.

    Attributes
    ----------
    title : str
        What the chart shows.
    svg : str
        The chart, as the text of an SVG file.

    Examples
    --------
    >>> picture = asrdata.check("damaged.json", audio="none").plot()
    >>> picture
    <Picture: Problems by kind>
    >>> picture.save("problems.svg")
    """

    title: str
    svg: str

    def __repr__(self) -> str:
        return f"<Picture: {self.title}>"

    def _repr_svg_(self) -> str:
        return self.svg

    def save(self, path: PathLike) -> None:
        """Write the chart as an SVG file, which replaces any file of that name.

        Parameters
        ----------
        path : path
            The file, whose name ends in `.svg`. Its folder is made if need be.

        Raises
        ------
        UsageError
            If the name has another ending, or the file cannot be written.
        """
        if not os.fspath(path).lower().endswith(".svg"):
            raise UsageError(f"Cannot write {path}: a picture is SVG, so end its name in .svg.")
        with atomic_outputs() as outputs:
            outputs.claim_file(path)
            outputs.write(path, self.svg.encode())
