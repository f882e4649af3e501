from xml.etree import ElementTree

import numpy as np

from asrdata.reports.charts import Axis, Chart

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
