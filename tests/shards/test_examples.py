import re
import runpy
import sys

import pytest
import torch

import vcodes
from tests.shards import stores

EXAMPLES = stores.ROOT / "examples"
WITHOUT_VCODES = (
    "import runpy, sys; sys.modules['vcodes'] = None; del sys.argv[0]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


@pytest.fixture
def run_example(monkeypatch, capsys, tmp_path):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield run
    torch.set_num_threads(threads)


def assert_learnt(output):
    accuracy = re.findall(r"accuracy ([\d.]+)% per example.* on 9 of 9 examples \(43", output)
    assert float(accuracy[-1]) > 85


def assert_loss_falls(output):
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+) on 237 clips", output)]
    assert len(losses) == 3
    assert losses[-1] < losses[0] / 2


def test_plain_pytorch(run_example, shards):
    assert_learnt(run_example("train_classifier.py", shards))


def test_ddp(shards):
    assert_learnt(stores.torchrun(2, EXAMPLES / "train_ddp.py", shards, "--batch-size=16"))


def test_lightning(run_example, shards):
    pytest.importorskip("lightning")
    assert_learnt(run_example("train_lightning.py", shards))


@pytest.mark.parametrize("stop", [3, 5, 7])
def test_lightning_resumes_at_the_next_batch(shards, tmp_path, stop):
    lightning = pytest.importorskip("lightning")
    seen, whole = [], vcodes.load(shards / "train", 50)

    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            seen.append(stores.ids([batch]))
            return self.weight**2

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    def fit(**options):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1
        )
        trainer = lightning.Trainer(max_epochs=3, logger=False, callbacks=saver, accelerator="cpu")
        trainer.fit(Recorder(), vcodes.load(shards / "train", 50), **options)

    fit()
    fit(ckpt_path=tmp_path / f"step={stop}.ckpt")
    expected = [stores.ids([batch]) for _ in range(3) for batch in whole]
    assert seen == expected + expected[stop:]


def test_stock_webdataset(shards):
    assert_loss_falls(stores.python("-c", WITHOUT_VCODES, EXAMPLES / "train_webdataset.py", shards))


def test_hugging_face_datasets(shards, tmp_path):
    pytest.importorskip("datasets")
    script = EXAMPLES / "train_huggingface.py"
    offline = {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    assert_loss_falls(stores.python("-c", WITHOUT_VCODES, script, shards, **offline))
