from xml.etree import ElementTree

import numpy as np
import pytest

from asrdata.reports.charts import Axis, Chart
from asrdata.reports.plots import find_axis_end, plot_duration_against_tokens, plot_durations
from asrdata.sampling.bins import Bins

SVG = "{http://www.w3.org/2000/svg}"


def test_ticks_are_round_and_lie_on_the_axis():
    assert Axis("", 0, 25.7).choose_ticks(6) == [0, 5, 10, 15, 20, 25]
    assert Axis("", -17.5, -4.6).choose_ticks(3) == [-15, -10, -5]
    assert Axis("", -0.7, 0.7, is_whole=True).choose_ticks(10) == [0]
    assert Axis("", 1, 100, log_ticks=[1, 10]).scale([1, 10, 100]).tolist() == [0, 0.5, 1]


def test_a_million_dots_stay_small_and_keep_their_outlier():
    heights = np.random.default_rng(0).uniform(0, 10, 1_000_000)
    heights[-1] = 100
    chart = Chart((500, 300), Axis("step", 0, 999_999), Axis("<cost> & more", 0, 100))
    chart.add_dots(np.arange(len(heights)), heights, "#123456", diameter=2)
    chart.add_ring(999_999, 100, "#654321", "worst")
    content = chart.render()
    assert len(content) < 20_000
    picture = ElementTree.fromstring(content)
    ring, dots = picture.find(f"{SVG}circle"), picture.find(f"{SVG}path[@stroke='#123456']")
    assert f"M{float(ring.get('cx')):g} {float(ring.get('cy')):g}v0" in dots.get("d")
    assert {"<cost> & more", "worst", "100"} <= set(picture.itertext())


@pytest.mark.parametrize(
    ("extra", "end"), [([], 30), ([45], 45), ([274.3], 30), ([5000] * 50, 30), ([0] * 5000, 30)]
)
def test_an_axis_ends_before_outliers_but_not_before_a_tail(extra, end):
    assert find_axis_end(np.append(np.linspace(1, 30, 1000), extra)) == end


def test_an_outlier_leaves_the_plots_of_the_other_rows_as_they_are():
    seconds, tokens = np.linspace(1, 30, 2000), np.arange(2000, dtype=np.int32) // 5
    with_outlier = np.append(seconds, 274.3)
    bins = Bins((5.0, 10.0, 200.0))
    pairs = [
        (plot_durations(seconds, bins), plot_durations(with_outlier, bins)),
        (
            plot_duration_against_tokens(seconds, tokens),
            plot_duration_against_tokens(with_outlier, np.append(tokens, 7)),
        ),
    ]
    for before, after in pairs:
        (remark,) = set(before.splitlines()) ^ set(after.splitlines())
        assert b"1 row beyond" in remark
