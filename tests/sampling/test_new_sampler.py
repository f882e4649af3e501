"""A new sampler takes one class and one line of registration."""

import numpy as np

import asrdata
from asrdata.sampling.epoch import assign_in_turn
from asrdata.sampling.kinds import SAMPLERS, SamplerKind
from asrdata.sampling.schedule import Method, Schedule
from tests.helpers import write_lengths


class SortedSchedule(Schedule):
    method = Method("replay", "The rows in order of their length.")

    def draw_pieces(self, number):
        rows = np.flatnonzero(self.kept).astype(np.int32)
        rows = rows[np.argsort(self.pool.seconds[rows])]
        yield assign_in_turn(rows, np.arange(0, len(rows) + 1, self.config.batch_size))


def test_a_registered_sampler_serves_the_diagnostics(monkeypatch):
    monkeypatch.setitem(SAMPLERS, "sorted", SamplerKind(f"{__name__}:SortedSchedule"))
    source = write_lengths("m.json", [4.0, 1.0, 3.0, 2.0])
    sampler = {"kind": "sorted", "batch_size": 2}
    assert asrdata.padding(source, sampler=sampler).audio == 2 / 12
    worst = asrdata.pessimistic(source, sampler=sampler).batches["padded_duration"]
    assert worst.ids == ("u2", "u0")
    report = asrdata.report(source, sampler=sampler, audio="none", output="report.html")
    assert report.padding.settings.method_note == SortedSchedule.method.note
