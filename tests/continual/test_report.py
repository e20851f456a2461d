import re
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import vcodes
from vcodes.report.runs import write_report
from vcodes.report.statistics import grouped, paired_difference


@pytest.fixture
def run_like(learn, tmp_path):
    """A real result, with another name, seed, outcomes or settings."""
    real = learn(method="smile", epochs=1)

    def run_like(name, seed, correct, **settings):
        changes = {
            "name": name,
            "correct": correct,
            "final_accuracy": correct.count("1") / len(correct),
        }
        changes["settings"] = real.settings | {"seed": seed} | settings
        return real.model_copy(update=changes)

    return run_like


def saved(results, folder):
    for number, result in enumerate(results):
        (folder / f"run{number}").mkdir()
        (folder / f"run{number}/result.json").write_text(result.model_dump_json())
        yield folder / f"run{number}"


def test_the_interval_agrees_with_scipy(run_like):
    random = np.random.default_rng(0)
    ours, theirs = (random.random(400) < share for share in (0.7, 0.5))
    runs = [
        run_like(n, 0, "".join("01"[v] for v in x.tolist()))
        for n, x in (("a", ours), ("b", theirs))
    ]
    mean, *interval = paired_difference(*grouped(runs))
    gains = ours.astype(float) - theirs
    assert mean == pytest.approx(gains.mean())
    expected = stats.bootstrap([gains], np.mean, rng=random).confidence_interval
    assert interval == pytest.approx(list(expected), abs=0.01)


def test_seeds_that_disagree_widen_the_interval(run_like):
    none, every = "0" * 500, "1" * 500
    runs = [
        run_like("a", 0, every),
        run_like("a", 1, none),
        *(run_like("b", n, none) for n in (0, 1)),
    ]
    assert paired_difference(*grouped(runs)) == pytest.approx((0.5, 0, 1))


def test_omega_is_the_mean_share_of_the_offline_learner(run_like, tmp_path):
    def course(name, ordering, accuracies, **settings):
        run = run_like(name, 0, "10", method=name, ordering=ordering, **settings)
        field = "top5_accuracy" if settings else "accuracy"
        pairs = zip(run.stages, accuracies, strict=True)
        return run.model_copy(
            update={"stages": [s.model_copy(update={field: a}) for s, a in pairs]}
        )

    runs = [course("remind", "iid", [0.8, 0.3, 0.6]), course("offline", "iid", [0.8, 0.6, 0.5])]
    runs += [course(n, "instance", [a] * 3, top=5) for n, a in (("remind", 0.2), ("offline", 0.8))]
    figures, _ = write_report(saved(runs, tmp_path), tmp_path / "page.html")
    assert [row["omega_all"][0] for row in figures] == pytest.approx([0.9, 0.25, 1, 1])
    assert [row["difference"] is None for row in figures] == [True, True, False, False]


def test_the_page_and_the_table(run_like, tmp_path):
    hostile = "<script>$a|b_{</script>"
    runs = [run_like("cram", 0, "1100"), run_like("cram", 1, "1110"), run_like(hostile, 0, "1000")]
    runs += [run_like("h264", 0, "1111", budget=budget) for budget in (10, 20)]
    write_report(saved(runs, tmp_path), tmp_path / "out/page.html")
    page, table = ((tmp_path / f"out/page.{kind}").read_text("utf-8") for kind in ("html", "md"))
    assert "| cram | 2 | 62.5 ± 17.7 |" in table
    assert "| h264, budget 20 | 1 | 100.0 |" in table
    assert re.search(r"\| \\<script\\>\\\$a\\\|b.* \| 25\.0 .* -25\.0 \(", table)
    assert "<script>" not in page
    assert page.count("<caption>") == 5
    (plot,) = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert ElementTree.fromstring(b64decode(plot.partition("base64,")[2])).tag.endswith("svg")


def test_mistakes_are_named_and_lose_nothing(run_like, tmp_path):
    twins = list(saved([run_like("cram", 0, "10")] * 2, tmp_path))
    (tmp_path / "README.md").write_text("mine")
    (tmp_path / "cut.json").write_text((twins[0] / "result.json").read_text()[:200])
    for runs, out, against, message in [
        (twins, "a.html", None, "two runs of cram have the seed 0"),
        ([tmp_path], "a.html", None, "has no result.json"),
        ([tmp_path / "cut.json"], "a.html", None, "not a run's result"),
        (twins[:1], "a.html", "other", "--against takes one of cram"),
        (twins[:1], "README.html", None, "did not write .*README.md"),
    ]:
        with pytest.raises(vcodes.InputError, match=message):
            write_report(runs, tmp_path / out, against)
    assert (tmp_path / "README.md").read_text() == "mine"
    for _ in range(2):
        write_report(twins[:1], tmp_path / "a.html")
