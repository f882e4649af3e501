"""What holds for both of NeMo's loaders: when their order can be known in advance."""

from asrdata.config.nemo.loader import NemoLoader
from asrdata.sampling.schedule import LoaderSchedule, Method, Schedule


class NemoSchedule(LoaderSchedule):
    """By itself, this is the classic loader on plain files, which gives its sampler's batches."""

    def __init__(self, sampler: Schedule, loader: NemoLoader) -> None:
        super().__init__(sampler)
        self.loader = loader
        self.is_tarred: bool = self.supply.table.corpus.is_tarred

    @property
    def method(self) -> Method:
        if self.loader.unmodelled:
            doubt: str | None = f"asrdata does not model {', '.join(self.loader.unmodelled)}"
        elif self.is_tarred:
            doubt = "tarred shards are shuffled and shared out inside the loader's workers"
        else:
            doubt = self.find_doubt()
        if doubt is None:
            return self.sampler.method
        return Method("simulation", f"The real order cannot be known: {doubt}.")

    def find_doubt(self) -> str | None:
        """Say why the order of plain files cannot be known, if it cannot."""
        if self.config.shuffle:
            return "NeMo's classic loader takes its seed from the trainer"
        return None
