"""What each rank of the torchrun test does."""

import json
import sys
from pathlib import Path

import torch.distributed as dist
from torch.utils.data import DataLoader

import vcodes
from tests.shards.stores import arbitrary_logits, ids

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    loader = vcodes.load(folder / "shards/test", batch_size=4)
    dist.init_process_group("gloo")
    loader.load_state_dict(json.loads((folder / "state.json").read_text()))
    context = "spawn" if dist.get_rank() == 1 else "fork"
    workers = DataLoader(loader, batch_size=None, num_workers=1, multiprocessing_context=context)
    result = {"resumed": [ids([batch]) for batch in workers], "next": []}
    evaluator = vcodes.Evaluator(loader)
    for batch in loader:
        dist.barrier()
        result["next"].append(ids([batch]))
        evaluator.update(batch, arbitrary_logits(batch))
    result["evaluation"] = str(evaluator.compute())
    (folder / f"{dist.get_rank()}.json").write_text(json.dumps(result))
    dist.destroy_process_group()
